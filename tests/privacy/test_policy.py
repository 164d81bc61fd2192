"""What a policy means, from its sources to the paths that it hides."""

from pathlib import Path

import pytest

from codex_discussion_mcp.codex.config import Config
from codex_discussion_mcp.privacy.project import POLICY_FILE
from codex_discussion_mcp.privacy.rules import project_rules
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.paths import user_policy_file
from policies import access_of
from traps import write


@pytest.fixture(autouse=True)
def home(user, monkeypatch):
    monkeypatch.setenv("HOME", str(user.home))


@pytest.mark.parametrize(
    ("pattern", "hidden", "visible"),
    [
        ("*.txt", "app/deep/a.txt", "app/a.txt.md"),
        ("vault", "lib/vault/deep/a", "lib/vaults/a"),
        ("vault/", "lib/vault/a", "lib/a"),
        ("lib/a", "lib/a", "other/lib/a"),
        ("lib/a", "app/lib/a", "app/lib/b"),
        ("./a", "app/a", "lib/a"),
        ("/data/a", "data/a", "app/data/a"),
        ("keys*/**", "keys-1/deep/a", "lib/keys-1/a"),
        ("$HOME/diary", "~/diary/a", "~/other"),
        ("${HOME}/*.log", "~/a.log", "~/deep/a.log"),
        ("a[[]1]", "lib/a[1]", "lib/a1"),
    ],
)
async def test_a_pattern_holds_as_in_gitignore_from_root_and_cwd(
    user, git, pattern, hidden, visible
):
    hidden, visible = (user.project / Path(name).expanduser() for name in (hidden, visible))
    for path in (hidden, visible, user.project / "app/file"):
        write(path, "")
    access = await access_of(user.project / "app", deny_read=[pattern])
    assert access.hides(hidden)
    assert not access.hides(visible)
    assert access.unmatched == ()
    assert access.hidden & {hidden, *hidden.parents}  # So the sandbox hides it too.


async def test_untracked_secrets_are_hidden_and_ordinary_files_are_not(user, git):
    secret = [".env", "a/.env.local", "a/id_rsa", "ignored/tls.key", "b/x.PEM", "target-of-a-link"]
    plain = [".env.example", "id_rsa.pub", "c/.env/bin/python", "node_modules/x/ca.pem", "t/.env"]
    for name in [*secret, *plain, *(f"many/{number}.pem" for number in range(60))]:
        write(user.project / name, "")
    (user.project / "b/.env").symlink_to("../target-of-a-link")
    git("add", "t/.env", "b/.env")
    git("commit", "-m", "meant to be seen")
    access = await access_of(user.project)
    assert [name for name in secret + plain if access.hides(user.project / name)] == secret
    assert user.project / "many" in access.hidden


async def test_allow_read_frees_by_name_and_never_a_denial(user):
    for name in (".aws/config", ".aws/credentials", ".netrc", ".ssh/id"):
        write(user.home / name, "")
    allowed = ["~", "~/.aws/config", "~/.netrc", "~/.ssh"]
    access = await access_of(user.project, allow_read=allowed, deny_read=["~/.ssh"])
    hidden = {str(p.relative_to(user.home)) for p in access.hidden if p.is_relative_to(user.home)}
    assert hidden == {".aws/credentials", ".ssh"}


async def test_all_sources_add_up_and_the_narrowest_wins(user, git):
    write(user_policy_file(), '\ufeffdeny_read = "a"\r\ncommands = true\r\nread_scope = "disk"\r\n')
    write(user.project / POLICY_FILE, 'deny_read = ["b"]\ncommands = false')
    write(user.project / "app" / POLICY_FILE, 'read_scope = "project"')
    profiles = {
        "mine": {"extends": "base", "filesystem": {":workspace_roots": {"c": "deny", "x": "read"}}},
        "base": {"filesystem": {"~/d": "none", "glob_scan_max_depth": 3}},
    }
    config = Config(default_permissions="mine", permissions=profiles)
    policy = (await access_of(user.project / "app", config, deny_read=["e"])).policy
    assert [line.value for line in policy.of("deny_read")] == ["e", "a", "./c", "~/d", "b"]
    assert [key for key in ("commands", "scratch") if policy.line_switching_off(key)] == [
        "commands"
    ]
    assert policy.scope == "project"


@pytest.mark.parametrize(
    ("flag", "users", "projects", "scope"),
    [
        (None, None, None, "named"),
        ("disk", None, None, "disk"),
        (None, "disk", None, "disk"),
        ("disk", None, "named", "named"),
        ("named", "disk", "project", "project"),
    ],
)
async def test_only_the_user_can_widen_the_scope(user, flag, users, projects, scope):
    write(user_policy_file(), f'read_scope = "{users}"' if users else "")
    write(user.project / POLICY_FILE, f'read_scope = "{projects}"' if projects else "")
    assert (await access_of(user.project, read_scope=flag)).scope == scope


@pytest.mark.parametrize("name", [POLICY_FILE, ".codex/config.toml"])
@pytest.mark.parametrize(
    ("text", "cause"),
    [("a." * 20_000 + "a = 1", "500 dots"), ("# words\n" * 9000, "64 KiB")],
    ids=["dots", "size"],
)
async def test_a_file_that_is_costly_to_parse_is_refused(user, name, text, cause):
    write(user.project / name, text)
    with pytest.raises(DiscussionError, match=cause):
        await access_of(user.project)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("deny_read = [", "TOML"),
        ('deny-read = ["a"]', "deny-read: no such key"),
        ('deny_read = ["!a"]', "deny_read: '!a' is an exception"),
        ('commands = "false"', "commands: "),
        ('allow_read = ["/"]', "allow_read: a project can only narrow"),
        ('pass_env = ["*"]', "pass_env: a project"),
        ("scratch = true", "scratch: a project"),
        ('read_scope = "disk"', "read_scope: a project"),
        ('deny_read = [" "]', "blank"),
    ],
)
async def test_a_bad_file_is_named_with_its_key(user, text, cause):
    write(path := user.project / POLICY_FILE, text)
    with pytest.raises(DiscussionError, match=cause) as raised:
        await access_of(user.project)
    assert raised.value.code == "INVALID_POLICY"
    assert str(path) in raised.value.message


async def test_a_policy_file_that_is_a_device_is_not_taken_for_an_empty_one(user):
    (user.project / POLICY_FILE).symlink_to("/dev/null")
    with pytest.raises(DiscussionError, match="not a regular file"):
        await access_of(user.project)


async def test_a_pattern_that_cannot_hold_is_not_passed_over(user):
    assert (
        "$NOWHERE is not set"
        in (await access_of(user.project, deny_read=["$NOWHERE/a"])).warnings[0]
    )
    for pattern in (str(user.root), "*", "**"):
        with pytest.raises(DiscussionError, match="from --deny-read, hides the whole project"):
            await access_of(user.project, deny_read=[pattern])


async def test_the_login_is_denied_even_in_an_empty_home(user):
    """With no denial at all, a saved rule would let a command out of the sandbox."""
    hidden = (await access_of(user.project)).hidden
    assert {p.name for p in hidden if p.is_relative_to(user.root)} == {
        "auth.json",
        "codex-discussion",
    }


async def test_we_send_no_variables_through_proc(user):
    (user.project / "log").symlink_to("/proc/self/environ")
    access = await access_of(user.project)
    assert [access.may_send(user.project / name) for name in ("log", "notes.txt")] == [False, True]


async def test_rules_that_are_a_link_to_a_secret_are_not_sent(user):
    write(user.home / ".netrc", "secret")
    (user.project / "AGENTS.md").symlink_to(user.home / ".netrc")
    rules = project_rules(Config(), await access_of(user.project))
    assert rules.text == ""
    assert "it is hidden" in rules.warnings[0]


async def test_a_forged_git_file_brings_no_folder_into_the_project_scope(user, git):
    write(user.home / "diary/a", "")
    write(user.project / ".git/commondir", str(user.home / "diary"))
    needed = (await access_of(user.project, read_scope="project")).needed
    assert user.home / "diary" not in needed
    write(user.home / "diary/HEAD", "")
    assert user.home / "diary" in (await access_of(user.project)).needed


SECRETS = """
    a.tfstate a.tfstate.backup prod.tfvars service-account.json credentials.json prod.env .dev.vars
    local.settings.json .streamlit/secrets.toml .mcp.json .claude/settings.local.json
    release.keystore
""".split()  # noqa: SIM905
SOURCES = [
    "secrets.py",
    "credentials.ts",
    "id_rsa_parser.go",
    ".env.ts",
    "example.tfvars",
    "main.tf",
]


async def test_each_built_in_name_is_hidden_and_can_be_freed_but_no_source_is(user, git):
    for name in SECRETS + SOURCES:
        write(user.project / name, "")
    access = await access_of(user.project)
    assert [name for name in SECRETS + SOURCES if access.hides(user.project / name)] == SECRETS
    freed = await access_of(user.project, allow_read=SECRETS)
    assert not any(freed.hides(user.project / name) for name in SECRETS)


@pytest.mark.parametrize("is_on_disk", [True, False])
async def test_a_staged_secret_is_hidden_until_it_is_in_head(user, git, is_on_disk):
    write(secret := user.project / ".env", "")
    git("add", ".env")
    if not is_on_disk:
        secret.unlink()
    assert (await access_of(user.project)).hides_versions_of(".env")
    git("commit", "-m", "meant to be seen")
    # A change that deletes it would otherwise show all of it.
    assert (await access_of(user.project)).hides_versions_of(".env") == (not is_on_disk)


@pytest.mark.parametrize(
    "pattern", ["config/caf\u00e9.json", "CONFIG/caf\u00e9.*", "caf\u00e9.json"]
)
async def test_a_pattern_finds_another_case_and_unicode_form(user, pattern):
    write(path := user.project / "Config/Cafe\u0301.json", "")
    access = await access_of(user.project, deny_read=[pattern])
    assert path in access.hidden
    assert access.hides_versions_of("config/CAF\u00c9.json")


async def test_a_hard_link_to_a_hidden_file_is_hidden(user):
    write(user.home / ".ssh/id", "")
    for link in (user.project / "key", user.root / "elsewhere"):
        link.hardlink_to(user.home / ".ssh/id")
    access = await access_of(user.project)
    assert user.project / "key" in access.hidden
    assert not access.may_send(user.root / "elsewhere")


@pytest.mark.parametrize("kind", ["worktree", "submodule"])
async def test_related_checkouts_share_the_policy(user, git, kind):
    git("worktree", "add", "-q", sibling := user.root / "sibling")
    inner = user.project / "inner"
    if kind == "worktree":
        git("worktree", "add", "-q", inner)
    else:
        git("-c", "protocol.file.allow=always", "submodule", "add", "-q", user.project, "inner")
    write(user.project / POLICY_FILE, 'deny_read = ["vault"]')
    hidden = [user.project / ".env", user.project / "vault", inner / "vault"]
    hidden += [sibling / ".env", sibling / "vault"] * (kind == "worktree")
    for path in hidden:
        write(path, "")
    assert set(hidden) <= (await access_of(inner)).hidden


@pytest.mark.parametrize(
    "name",
    [
        *(".env~", "#.env#", ".env copy", ".envrc.local", ".history/.env_2026", "server.key.bak"),
        *(".secrets.toml.swp", "prod.tfvars.bak", ".env-prod", ".env_local", ".aws/credentials"),
        *(".env.swp", "..env.swo", "secrets copy 2.toml", "secrets 복사본.toml", "Copy of .env"),
        *("secrets (1).json", ".history/secrets_20260101120000.toml", "a.pem.2026-01-01", "a.key~"),
        *("server.key.orig", "secrets.old.yaml", "infra/.ssh/deploy", ".kube/config", ".npmrc.1"),
    ],
)
async def test_a_secret_stays_hidden_under_a_backups_name(tmp_path, name):
    write(tmp_path / name, "secret")
    assert (await access_of(tmp_path)).hides(tmp_path / name)


@pytest.mark.parametrize(
    "name",
    [
        ".env.example~",
        ".env.sample.bak",
        "key.py.orig",
        "notes copy.txt",
        ".environment",
        "token 1",
    ],
)
async def test_the_backup_of_a_plain_file_is_not_hidden(tmp_path, name):
    write(tmp_path / name, "plain")
    assert not (await access_of(tmp_path)).hides(tmp_path / name)


async def test_allow_read_follows_a_link_that_the_user_made(user, git):
    write(secret := user.home / ".netrc", "")
    (user.project / "link").symlink_to(secret)
    assert (await access_of(user.project, allow_read=["link"])).may_send(secret)


async def test_a_profile_that_denies_the_projects_parent_gives_the_project_scope(user):
    write(other := user.root / "other", "")
    profile = {"filesystem": {str(user.root): "deny", str(user.project): "read"}}
    config = Config(default_permissions="p", permissions={"p": profile})
    access = await access_of(user.project, config)
    assert access.may_send(user.project / "notes.txt")
    assert not access.may_send(other)


async def test_a_projects_broken_codex_config_does_not_stop_a_turn(user):
    write(user.project / ".codex/config.toml", "permissions = [")
    assert (await access_of(user.project)).may_send(user.project / "notes.txt")
