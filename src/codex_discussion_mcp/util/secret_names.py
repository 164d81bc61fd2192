"""Tells a secret file by its name, or by its path."""

import re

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
_NO_SECRET = re.compile(
    r"\.(example|sample|template|dist|defaults|tpl|schema)(\.|$)|(^|[-_])(example|sample|template)\."
    r"|\.(pub|md|py|[cm]?[jt]sx?|rb|go|rs|java|kt|swift|php|c|h|cc|cpp|cs)$",
    re.IGNORECASE,
)
# What editors, file managers and people put around the name of a copy.
_BACKUP_MARKS = (
    r"^(\.?#|(?i:copy of) )|[#~]+$|\.~\d+~$",
    r"(?i:[-_.](bak|bk|backup|old|orig|save|tmp|temp|copy|sw[a-p]|un~|\d[-\d_T.]*)\d*)$",
    r"^\.(?=.+\.)",  # Vim's, in front of a swap file's name.
    r"(?: .*| ?\(\d+\)|[-_]\d[-\d_]*|(?i:[-_.](bak|backup|old|orig|copy)))(?=\.\w+$)| .*",
)
_BACKUP_MARK_PATTERNS = [re.compile(mark) for mark in _BACKUP_MARKS]
_MAY_BE_A_BACKUP = re.compile(r"[#~ (]|^\.|\d|(?i:bak|bk|old|orig|save|te?mp|copy|backup|\.sw)")


_STORE_IN_A_PROJECT = re.compile(
    r"(^|/)\.(aws/credentials|kube/config|docker/config\.json|(cargo|gem)/credentials"
    r"|config/gh/hosts\.yml|(ssh|gnupg|azure)/)[^/]*$"
)


def is_secret_path(path: str) -> bool:
    """Whether a file is named like a secret, or lies where a tool keeps its credentials."""
    has_a_dot_folder = path.startswith(".") or "/." in path
    if has_a_dot_folder and _STORE_IN_A_PROJECT.search(path):
        return True
    return is_named_like_a_secret(path.rpartition("/")[2])


def is_named_like_a_secret(name: str) -> bool:
    """Whether the name is a secret file's, or that of a backup of one."""
    if _NO_SECRET.search(name):  # Most files are source, and each turn asks about all of them.
        return False
    names = [name]
    if _MAY_BE_A_BACKUP.search(name):
        for mark in _BACKUP_MARK_PATTERNS:
            names.append(mark.sub("", names[-1]))
    is_secret = any(map(_SECRET_NAME.match, set(names)))
    return is_secret and not any(map(_NO_SECRET.search, names))
