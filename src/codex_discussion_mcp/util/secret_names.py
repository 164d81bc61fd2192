"""Recognises files that usually hold secrets, from their names and paths alone."""

import re

# Regular expressions, separated by whitespace, each for a whole file name. They match names such as
# ".env.local", "id_rsa", "server.pem", "prod.tfvars", "gcp-credentials.json" and ".npmrc".
_SECRET_NAMES = r"""
    \.env(rc)?([-_.].+)? .+\.env
    \.dev\.vars(\..+)? \.secrets \.credentials secrets?\.(toml|json|ya?ml)
    id_(rsa|dsa|ecdsa|ed25519).* .+\.(pem|key|p8|p12|pkcs12|pfx|ppk|jks|keystore|kdbx|ovpn|keytab)
    .+\.tfstate(\.[\d.]*backup)? .+\.tfvars(\.json)? \.terraformrc
    \.vault[-_](token|pass\w*)(\.txt)?
    (.*[-_.])?(service[-_]?account|client_secret|firebase-adminsdk).*\.json
    (.*[-_.])?(credentials|creds)\.(json|ya?ml|toml)
    token\.json auth\.(json|ini|toml)
    local\.settings\.json settings\.local\.json \.?mcp\.json mcp_config\.json
    (.+\.)?kubeconfig key(store)?\.properties sftp(-config)?\.json \.remote-sync\.json
    \.(netrc|npmrc|pypirc|git-credentials|pgpass|htpasswd|s3cfg|dockercfg|sentryclirc)
""".split()  # noqa: SIM905
_SECRET_NAME = re.compile(f"({'|'.join(_SECRET_NAMES)})$", re.IGNORECASE)
# Exceptions: templates (".env.example", "sample.env"), public keys, documents and source code.
_NO_SECRET = re.compile(
    r"\.(example|sample|template|dist|defaults|tpl|schema)(\.|$)|(^|[-_])(example|sample|template)\."
    r"|\.(pub|md|py|[cm]?[jt]sx?|rb|go|rs|java|kt|swift|php|c|h|cc|cpp|cs)$",
    re.IGNORECASE,
)
# What editors, file managers and people add to the name of a backup. The patterns are removed from
# a name in this order, to recover the original name.
_BACKUP_MARKS = (
    # "#.env#", "Copy of .env", ".env~", ".env.~1~"
    r"^(\.?#|(?i:copy of) )|[#~]+$|\.~\d+~$",
    # ".npmrc.bak", ".npmrc.swp", "server.key-2024-01-31"
    r"(?i:[-_.](bak|bk|backup|old|orig|save|tmp|temp|copy|sw[a-p]|un~|\d[-\d_T.]*)\d*)$",
    # The first dot of ".server.key.swp", which Vim adds to a swap file's name.
    r"^\.(?=.+\.)",
    # "secrets copy.json", "secrets (1).json", "secrets-2.json", "secrets.old.json", ".npmrc copy"
    r"(?: .*| ?\(\d+\)|[-_]\d[-\d_]*|(?i:[-_.](bak|backup|old|orig|copy)))(?=\.\w+$)| .*",
)
_BACKUP_MARK_PATTERNS = [re.compile(mark) for mark in _BACKUP_MARKS]
# A quick test that saves applying all of the patterns above to every name.
_MAY_BE_A_BACKUP = re.compile(r"[#~ (]|^\.|\d|(?i:bak|bk|old|orig|save|te?mp|copy|backup|\.sw)")


# Matches a tool's credentials in any folder, such as "deploy/.aws/credentials" or ".ssh/config".
_CREDENTIALS_PATH = re.compile(
    r"(^|/)\.(aws/credentials|kube/config|docker/config\.json|(cargo|gem)/credentials"
    r"|config/gh/hosts\.yml|(ssh|gnupg|azure)/)[^/]*$"
)


def is_secret_path(path: str) -> bool:
    """Return whether a file is named like a secret, or is where a tool keeps its credentials."""
    has_a_dot_folder = path.startswith(".") or "/." in path
    if has_a_dot_folder and _CREDENTIALS_PATH.search(path):
        return True
    return is_named_like_a_secret(path.rpartition("/")[2])


def is_named_like_a_secret(name: str) -> bool:
    """Return whether `name` is that of a secret file, or of a backup of one."""
    # This test comes first for speed: every file is checked, and most files are source code.
    if _NO_SECRET.search(name):
        return False
    names = [name]
    if _MAY_BE_A_BACKUP.search(name):
        for mark in _BACKUP_MARK_PATTERNS:
            names.append(mark.sub("", names[-1]))
    is_secret = any(map(_SECRET_NAME.match, set(names)))
    return is_secret and not any(map(_NO_SECRET.search, names))
