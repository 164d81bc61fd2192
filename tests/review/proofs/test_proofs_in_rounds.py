"""How a proof gets from the model's tools to a finding, and what later rounds make of it."""

from reviews import CHECK, FIX, finding, proof_in, proved, reports, statuses
from scripted_model import call, say
from scripted_rounds import proves_by_diff
from scripted_runs import check_value

REAL = proved("real", CHECK, fix=FIX)
TEST = call("proof_test", {"command": CHECK})


def with_luck(rounds, statuses):
    """The first runs of CHECK with no fix end with these statuses."""
    luck = iter(statuses)

    def program(files):
        output, status = check_value(files)
        return output, next(luck, status) if status else status

    rounds.programs[CHECK] = program


async def test_a_name_that_the_server_never_gave_is_no_proof(rounds, model, faulty):
    model.script(*proves_by_diff(REAL)[:-1], reports(finding(proof="proof-7")))
    result = await rounds(prove=True)
    assert proof_in(result) is None
    assert list(result["review"]["otherProofs"]) == ["proof-1"]
    assert "No finding names" in result["warnings"][0]


async def test_a_further_round_can_begin_to_prove(rounds, model, faulty):
    model.script(TEST, reports(finding("real")))
    first = await rounds()
    assert "asks for no proofs" in model.requests[-1].tool_output
    model.script(*proves_by_diff(REAL))
    assert statuses(await rounds(first, prove=True)) == {"real": "proven"}


async def test_a_caveat_reaches_the_model_and_the_answer(rounds, model, faulty):
    rounds.programs[CHECK] = lambda files: ("ImportError: prase", check_value(files)[1])
    model.script(*proves_by_diff(REAL))
    result = await rounds(prove=True)
    assert "Caveat: The test failed on a missing name" in result["answer"]
    assert "Caveat: The test failed on a missing name" in model.requests[-1].tool_output


async def test_the_model_is_told_that_a_hang_may_be_the_defect(rounds, model, faulty):
    rounds.programs[CHECK] = lambda _: ("", None)
    model.script(TEST, reports())
    await rounds(prove=True)
    assert "If that hang is the defect" in model.requests[-1].tool_output


async def test_a_flaky_command_stays_inconclusive_in_a_further_round(rounds, model, faulty):
    with_luck(rounds, [0, 1])
    model.script(TEST, TEST, reports())
    first = await rounds(prove=True)
    model.script(*proves_by_diff(REAL))
    proof = proof_in(await rounds(first))
    assert (proof["status"], "flaky" in proof["reason"]) == ("inconclusive", True)


async def test_a_proof_is_taken_back_when_its_command_turns_out_flaky(rounds, model, faulty):
    def lucky(request):
        with_luck(rounds, [0])
        return TEST(request)

    *steps, answer = proves_by_diff(REAL)
    model.script(*steps, lucky, answer)
    assert statuses(await rounds(prove=True)) == {"real": "inconclusive"}


async def test_a_proven_finding_stands_if_it_cannot_be_checked(rounds, model, faulty):
    model.script(*proves_by_diff(REAL), reports())
    first = await rounds(prove=True)
    rounds.programs[CHECK] = lambda _: ("no tests ran", 0)
    proof = proof_in(await rounds(first))
    assert proof["status"] == "proven"
    assert "could not be checked in this round" in proof["reason"]


async def test_a_thread_without_the_tools_gets_a_helper_for_its_proofs(rounds, model, faulty):
    rounds.begin_as_a_discussion()
    model.script(reports(finding("real")), *proves_by_diff(REAL | {"id": "F1"}))
    first = await rounds(after=True, prove=True)
    assert (statuses(first), first["review"]["threads"]) == ({"real": "proven"}, 2)
    assert "proof_test" not in model.requests[0].question
    model.script(reports(finding("other", 1)), say("No."))
    second = await rounds(first)
    assert [bool(each["proof"]) for each in second["review"]["findings"]] == [True, False]
    assert "No proofs were made" in str(second["warnings"])
