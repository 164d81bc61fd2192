"""Which model and effort a turn gets. Codex passes anything on, so the checking is ours."""

from dataclasses import dataclass, replace

from codex_discussion_mcp.codex.config import Config
from codex_discussion_mcp.codex.values import FAST_TIER, Model, Thread
from codex_discussion_mcp.util.errors import Code, DiscussionError
from codex_discussion_mcp.util.paths import user_policy_file


@dataclass(frozen=True)
class Choice:
    """What a caller asked for, or what a thread has saved. Either part may be missing."""

    model: str | None = None
    effort: str | None = None

    @classmethod
    def saved_in(cls, thread: Thread) -> "Choice":
        return cls(thread.model, thread.reasoning_effort)


@dataclass(frozen=True)
class Selection:
    model: str
    effort: str | None


class Catalog:
    """The models that this user can choose: Codex's list, and those that the config names."""

    def __init__(self, models: list[Model], config: Config) -> None:
        default = config.model or next((m.model for m in models if m.is_default), None)
        self.config = config
        listed = {model.model for model in models}
        named = [name for name in (default, *config.other_models) if name and name not in listed]
        self._models = [
            _as_default(model, config.model_reasoning_effort)
            if model.model == default
            else replace(model, is_default=False)
            for model in [*map(_unlisted, dict.fromkeys(named)), *models]
        ]
        self._models.sort(key=lambda model: not model.is_default)

    def models(self, *, include_hidden: bool = False) -> list[Model]:
        return [model for model in self._models if include_hidden or not model.hidden]

    def select(self, wanted: Choice, previous: Choice | None = None) -> Selection:
        model = self._find(wanted.model or (previous.model if previous else None))
        allowed = [effort.reasoning_effort for effort in model.supported_reasoning_efforts]
        continues = previous is not None and _same(previous.model or model.model, model.model)
        effort = wanted.effort or (previous.effort if previous and continues else None)
        if not allowed:  # Not in Codex's catalog, so only its provider can judge.
            return Selection(model.model, effort or model.default_reasoning_effort)
        if effort is None and continues:
            raise _bad_effort("EFFORT_REQUIRED", "This discussion has no saved effort", allowed)
        if effort is None:
            return Selection(model.model, model.default_reasoning_effort)
        for known in filter(None, [*allowed, model.default_reasoning_effort]):
            if _same(known, effort):
                return Selection(model.model, known)
        raise _bad_effort("INVALID_EFFORT", f"{model.model} has no effort {effort!r}", allowed)

    def select_with_fallback(self, wanted: Choice) -> Selection:
        """As `select`, but a model that lacks the wanted effort gets its own default."""
        try:
            return self.select(wanted)
        except DiscussionError as error:
            if error.code != "INVALID_EFFORT":
                raise
            return self.select(Choice(wanted.model))

    def why_not_fast(self, selection: Selection) -> str | None:
        """A warning if Codex would drop the fast tier, which it does without a word."""
        tiers = [tier.id for tier in self._find(selection.model).service_tiers]
        if (self.config.features or {}).get("fast_mode") is False:
            return "`fast` has no effect: your Codex config switches features.fast_mode off."
        if FAST_TIER not in tiers:
            return f"`fast` has no effect: Codex knows no fast tier for {selection.model}."
        return None

    def takes_images(self, selection: Selection) -> bool:
        return "image" in self._find(selection.model).input_modalities

    def _find(self, name: str | None) -> Model:
        for model in self._models:
            if _same(model.model, name) if name else model.is_default:
                return model
        allowed = [model.model for model in self.models()]
        cause = f"Codex offers no model {name!r}" if name else "Codex has no default model"
        advice = f"Set model to one of: {', '.join(allowed)}."
        if not self.config.is_openais_own:
            advice += (
                f" Add a gateway's own model to `extra` under [models] in {user_policy_file()}."
            )
        raise DiscussionError(
            "INVALID_MODEL",
            f"{cause}. {advice}",
            allowedModels=allowed,
        )


def _unlisted(name: str) -> Model:
    return Model(
        id=name,
        model=name,
        display_name=name,
        description="Named in your configuration. Any effort is passed to its provider.",
        is_default=False,
        default_reasoning_effort=None,
        supported_reasoning_efforts=[],
    )


def _as_default(model: Model, effort: str | None) -> Model:
    effort = effort or model.default_reasoning_effort
    return replace(model, is_default=True, hidden=False, default_reasoning_effort=effort)


def _same(one: str, other: str) -> bool:
    return one.casefold() == other.casefold()


def _bad_effort(code: Code, cause: str, allowed: list[str]) -> DiscussionError:
    message = f"{cause}. Set effort to one of: {', '.join(allowed)}."
    return DiscussionError(code, message, allowedEfforts=allowed)
