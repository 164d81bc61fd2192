import re
from typing import get_args

from codex_discussion_mcp.cli.install.hosts import known_hosts
from codex_discussion_mcp.util.errors import Code
from rig import REPOSITORY


def page(name):
    return (REPOSITORY / "docs/reference" / f"{name}.md").read_text(encoding="utf-8")


def rows(text):
    """The second cell of each table row, by the name in its first."""
    return dict(re.findall(r"^\| `(\w+)` \| (.*?) \|", text, re.MULTILINE))


def type_of(argument, required):
    bounds = ", {minimum:,} to {maximum:,}".format(**argument) if "maximum" in argument else ""
    return argument["type"] + bounds + ", required" * required


async def test_the_tool_reference_has_the_arguments_that_a_host_is_given(host):
    sections = re.findall(
        r"^## `(\w+)`$.*?^\| Argument (.*?)(?:\n\n|\Z)", page("tools"), re.M | re.S
    )
    served = {t["name"]: t["inputSchema"] for t in (await host.request("tools/list"))["tools"]}
    assert {tool: rows(table) for tool, table in sections} == {
        tool: {
            name: type_of(argument, name in schema.get("required", []))
            for name, argument in schema["properties"].items()
        }
        for tool, schema in served.items()
    }


def test_the_command_line_page_has_every_flag_and_no_other(cli):
    names = re.findall(r"^    (\w+)", cli("--help").stdout.partition("options:")[0], re.MULTILINE)
    assert set(re.findall(r"^### `(\w+)", page("command-line"), re.MULTILINE)) == set(names)
    commands = [[], *([name] for name in names)]
    usage = "".join(cli(*command, "--help").stdout for command in commands)
    documented = re.findall(r"`(--[a-z-]+)", page("command-line"))
    offered = re.findall(r"^  (?:-h, )?(--[a-z-]+(?:, --[a-z-]+)?)", usage, re.MULTILINE)
    assert set(documented) == set(", ".join(offered).split(", "))


def test_troubleshooting_has_every_error_code():
    codes = {name for name in rows(page("troubleshooting")) if name.isupper()}
    assert codes == set(get_args(Code))


def test_the_hosts_page_has_every_host():
    for name, host in known_hosts().items():
        assert re.search(rf"\| {host.title} \| `{name}` \|.*`{host.project_file}`", page("hosts"))


def test_links_lead_to_a_file_and_a_heading():
    links = [
        (source.parent / path if path else source, anchor)
        for source in [
            *REPOSITORY.glob("README*.md"),
            REPOSITORY / "CHANGELOG.md",
            *REPOSITORY.glob("docs/**/*.md"),
        ]
        for path, anchor in re.findall(r"\]\(([^:#)]*)#?([^:)]*)\)", source.read_text("utf-8"))
    ]
    assert links
    for target, anchor in links:
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
        assert anchor in [
            "",
            *(re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings),
        ], target
