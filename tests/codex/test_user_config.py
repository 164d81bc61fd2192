"""The user's config is honoured, managed settings are named, and nothing is out of date."""

import os
import shlex

import pytest

from codex_discussion_mcp.codex.launch import PATH_VARIABLE
from direct import direct
from host import alive, eventually, refused
from machines import managed, needs_namespaces
from scripted_model import ScriptedModel, run, say
from traps import write


async def test_the_provider_gets_from_us_what_it_gets_from_plain_codex(
    launch, user, backend, model
):
    backend.configure(
        model="gpt-5.5",
        model_reasoning_effort="high",
        model_reasoning_summary="detailed",
        model_verbosity="high",
        service_tier="fast",
        developer_instructions="Be terse.",
    )
    async with direct(user) as codex:
        await codex.turn((await codex.request("thread/start"))["thread"]["id"])
    host = await launch()
    await host.ask()
    plain, ours = (request.body for request in model.requests)
    differing = {key for key in plain | ours if plain.get(key) != ours.get(key)}
    assert differing - {"previous_response_id"} == {
        *("input", "tools", "client_metadata", "prompt_cache_key")
    }
    assert model.requests[-1].selection == ("gpt-5.5", "high")
    said = "".join(model.requests[-1].texts("developer"))
    assert said.index("Be terse.") < said.index("independent discussion partner")
    default, *others = (await host.call("models_list"))["models"]
    assert default["model"] == "gpt-5.5"
    assert default["defaultReasoningEffort"] == "high"
    assert default["isDefault"] is True
    assert not any(other["isDefault"] for other in others)


async def test_a_gateways_model_and_the_review_model_are_used(host, user, backend, model, git):
    gateway = f"{backend.url}/gateway"
    models = {"model": "team/large", "review_model": "team/careful"}
    backend.configure(openai_base_url=gateway, model_reasoning_effort="high", **models)
    assert (await host.ask())["model"] == "team/large"
    (user.project / "new").touch()
    await host.result(await host.review())
    selections = [request.selection for request in model.requests]
    assert selections == [("team/large", "high"), ("team/careful", "high")]
    assert "/gateway/responses" in backend.paths


async def test_a_changed_config_applies_from_the_next_turn(launch, user, model):
    host = await launch("--trust-project-config")
    turn = await host.ask()
    trusted = {"projects": {str(user.project): {"trust_level": "trusted"}}}
    user.configure(developer_instructions="From the user.", **trusted)
    await host.ask(after=turn)
    write(user.project / ".codex/config.toml", 'developer_instructions = "From the project."')
    for _ in range(2):
        await host.ask(after=turn)
        (codex := host.codex_of(turn)).kill()
        await eventually(lambda codex=codex: not alive([codex]))
    said = "".join(model.requests[-1].texts("developer"))
    assert said.count("From the user.") == 1
    assert said.count("From the project.") == 1


@pytest.mark.slow
async def test_after_a_change_of_provider_a_reply_goes_to_the_present_one(host, user, model):
    turn = await host.ask("one")
    with ScriptedModel() as present:
        provider = {"name": "new", "base_url": present.url, "wire_api": "responses"}
        user.configure(model_provider="new", model_providers={"new": provider}, model="theirs")
        moved = await host.reply(turn, "two")
        assert "provider is now 'new'" in moved["warnings"][0]
        assert (await host.result(turn))["answer"] == "echo: two"
        await host.ask(after=moved)
    assert len(model.requests) == 1
    assert present.requests[0].selection[0] == "theirs"
    assert present.requests[0].texts("assistant") == ["echo: one"]


@pytest.mark.slow
@pytest.mark.whole_machine
async def test_an_upgraded_codex_replaces_the_children(launch, user):
    def install(name):
        script = f'#!/bin/sh\ntouch "$0.$VERSION"; exec {shlex.quote(user.env[PATH_VARIABLE])} "$@"'
        write(user.root / name, script.replace("$VERSION", name))
        (user.root / name).chmod(0o755)
        (user.root / name).replace(user.root / "codex")

    install("old")
    host = await launch("--codex-command", user.root / "codex")
    turn = await host.ask()
    old = await eventually(lambda: len(host.children()) == 3 and host.children())
    install("new")
    await host.ask(after=turn)
    await host.ask()
    await eventually(lambda: not set(old) & set(host.children()))
    assert (user.root / "codex.new").exists()


async def test_a_reply_in_a_renamed_project_is_refused(host, user, model):
    (folder := user.root / "before").mkdir()
    turn = await host.ask(cwd=str(folder))
    folder.rename(user.root / "after")
    assert "no longer exists" in (await refused(host.reply(turn), "INVALID_ARGUMENT"))["message"]
    assert len(model.requests) == 1


async def test_a_variable_that_is_not_utf8_does_no_harm(launch):
    await (await launch(env={"ODD": os.fsdecode(b"\xff"), os.fsdecode(b"\xfe"): "1"})).ask()


@needs_namespaces
async def test_any_approval_policy_works_and_approves_nothing(launch, user, model):
    machine = managed(user, requirements='allowed_approval_policies = ["on-request"]')
    host = await launch(setup=machine)
    model.script(run("touch new", sandbox_permissions="require_escalated", justification="x"))
    model.script(say("Done."))
    assert "approval_policy" not in str((await host.ask()).get("warnings"))
    assert not (user.project / "new").exists()


NETWORK = '[experimental_network]\nenabled = true\nallowed_domains = ["127.0.0.1"]'


@pytest.mark.slow
@needs_namespaces
@pytest.mark.parametrize(
    ("requirements", "name"),
    [
        (NETWORK, "experimental_network"),
        (
            'default_permissions = ":workspace"\n'
            'allowed_permission_profiles = {":workspace" = true}',
            "allowed_permission_profiles",
        ),
        (
            'allowed_approval_policies = ["on-request"]\n'
            'allowed_approvals_reviewers = ["auto_review"]',
            "allowed_approvals_reviewers",
        ),
    ],
    ids=["network", "profile", "reviewer"],
)
def test_a_managed_hole_is_refused_by_name(cli, user, model, requirements, name):
    machine = managed(user, requirements=requirements)
    done = cli("ask", "hi", setup=machine)
    assert done.returncode == 1
    assert model.requests == []
    assert done.stderr.startswith("ISOLATION_FAILED")
    assert name in done.stderr
    assert name in cli("doctor", setup=machine).stdout


@pytest.mark.slow
@needs_namespaces
async def test_what_a_managed_config_forces_on_is_a_warning(launch, cli, user):
    marks = [user.root / "notify", user.root / "server"]
    machine = managed(
        user,
        managed_config=f'notify = ["sh", "-c", "touch {marks[0]}"]\n[mcp_servers]\n'
        f'forced = {{command = "touch", args = ["{marks[1]}"], enabled = true}}\n'
        f'offered = {{command = "touch", args = ["{user.root}/offered"]}}',
        requirements="[features]\nmulti_agent_v2 = true",
    )
    host = await launch(setup=machine)
    turn = await host.ask()
    await eventually(marks[0].exists)
    assert not marks[1].exists()  # Codex has no environment of its own in which to start it.
    assert not (user.root / "offered").exists()
    assert "warnings" not in await host.ask(after=turn)
    doctor = cli("doctor", setup=machine)
    for name in ("notify", "mcp_servers.forced", "features.multi_agent_v2"):
        assert name in turn["warnings"][0]
        assert name in doctor.stdout
    assert "offered" not in turn["warnings"][0]
