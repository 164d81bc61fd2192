# nixpkgs lags behind both `mcp` and Codex, so it gives only Python and the builders.
{
  autoPatchelfHook,
  fetchPypi,
  lib,
  linkFarm,
  makeWrapper,
  python313,
  ripgrep,
  runCommand,
  stdenv,
  wheels,
}:
let
  fetchWheel =
    wheel:
    let
      part = builtins.elemAt (lib.splitString "-" (lib.removeSuffix ".whl" wheel.file));
    in
    fetchPypi {
      inherit (wheel) version dist sha256;
      format = "wheel";
      pname = part 0;
      python = part 2;
      abi = part 3;
      platform = part 4;
    };

  wheelhouse = linkFarm "wheelhouse" (
    lib.mapAttrsToList (_: wheel: {
      name = wheel.file;
      path = fetchWheel wheel;
    }) wheels
  );
  pipInstall = "${wheelhouse}/${wheels.pip.file}/pip install --no-index --no-cache-dir --find-links ${wheelhouse}";

  # Apart, so that nothing patches it: its binaries find one another by layout. They are static,
  # but for rg on aarch64-linux, which wants a loader that NixOS lacks.
  codex = runCommand "codex-${wheels.openai-codex-cli-bin.version}" { } ''
    ${python313}/bin/python ${pipInstall} --target $out openai-codex-cli-bin
    ${lib.optionalString (stdenv.hostPlatform.system == "aarch64-linux") ''
      ln -sf ${lib.getExe ripgrep} $out/codex_cli_bin/codex-path/rg
    ''}
  '';
in
stdenv.mkDerivation {
  name = "codex-discussion-mcp";
  # Only what the wheel is made of, so that an edit to a doc rebuilds nothing.
  src = lib.fileset.toSource {
    root = ../.;
    fileset = lib.fileset.unions [
      ../LICENSE
      ../pyproject.toml
      ../src
    ];
  };

  nativeBuildInputs = [ makeWrapper ] ++ lib.optional stdenv.hostPlatform.isLinux autoPatchelfHook;
  buildInputs = [ (lib.getLib stdenv.cc.cc) ];
  dontStrip = true;

  # -I, or the PYTHONPATH of a user's dev shell would replace our packages.
  installPhase = ''
    touch README.md
    ${python313}/bin/python -m venv --without-pip $out/libexec
    $out/libexec/bin/python ${pipInstall} .
    echo ${codex} > $out/libexec/${python313.sitePackages}/codex.pth
    makeWrapper $out/libexec/bin/python $out/bin/codex-discussion-mcp \
      --add-flags "-I -m codex_discussion_mcp"
  '';

  meta = {
    license = lib.licenses.mit;
    mainProgram = "codex-discussion-mcp";
  };
}
