{
  description = "An MCP server through which your agent holds a read-only discussion with Codex";

  inputs.nixpkgs.url = "github:NixOS/nixpkgs/nixos-unstable";

  outputs =
    { self, nixpkgs }:
    let
      wheels = (nixpkgs.lib.importJSON ./nix/wheels.json).systems;
      forEachSystem =
        make: builtins.mapAttrs (system: _: make system nixpkgs.legacyPackages.${system}) wheels;
    in
    {
      packages = forEachSystem (
        system: pkgs: rec {
          default = pkgs.callPackage ./nix/package.nix { wheels = wheels.${system}; };
          smoke = pkgs.writeShellScriptBin "smoke" ''
            PATH=$PATH:${pkgs.git}/bin exec ${default}/libexec/bin/python -I ${./smoke} "$@"
          '';
        }
      );

      devShells = forEachSystem (
        system: pkgs: {
          default = pkgs.mkShell {
            packages = [
              pkgs.git
              pkgs.python313
              pkgs.uv
              self.packages.${system}.smoke
            ];
          };
        }
      );

      # No turn: Codex's sandbox cannot be relied on to start inside Nix's.
      checks = forEachSystem (
        system: pkgs: {
          catalog = pkgs.runCommand "lists-the-catalog-over-mcp" { } ''
            export HOME=$TMPDIR
            ${self.packages.${system}.smoke}/bin/smoke --models-only \
              --server ${self.packages.${system}.default}/bin/codex-discussion-mcp
            touch $out
          '';
        }
      );
    };
}
