"""Chooses and validates a turn's model and reasoning effort.

Codex passes any model name and effort to the provider unchecked, so the server checks them here.
"""

from dataclasses import dataclass, replace

from codex_discussion_mcp.codex.config import Config
from codex_discussion_mcp.codex.values import FAST_TIER, Model, Thread
from codex_discussion_mcp.util.errors import Code, DiscussionError
from codex_discussion_mcp.util.paths import user_policy_file


@dataclass(frozen=True)
class Choice:
    """A model and an effort as a caller asked for them or a thread saved them, unvalidated."""

    model: str | None = None
    effort: str | None = None

    @classmethod
    def saved_in(cls, thread: Thread) -> "Choice":
        return cls(thread.model, thread.reasoning_effort)


@dataclass(frozen=True)
class Selection:
    """The validated model and effort that a turn runs with."""

    model: str
    effort: str | None


class Catalog:
    """The models that this user can choose: Codex's list, and those that the config names."""

    def __init__(self, models: list[Model], config: Config) -> None:
        self.config = config
        default_name = config.model
        if not default_name:
            default_name = next((model.model for model in models if model.is_default), None)

        # Codex lists only OpenAI's models, even if the config names another provider's.
        listed_names = {model.model for model in models}
        unlisted_models = []
        for name in dict.fromkeys([default_name, *config.other_models]):
            if name and name not in listed_names:
                unlisted_models.append(_unlisted_model(name))

        self._models: list[Model] = []
        for model in [*unlisted_models, *models]:
            if model.model == default_name:
                self._models.append(_as_default(model, config.model_reasoning_effort))
            else:
                self._models.append(replace(model, is_default=False))
        self._models.sort(key=lambda model: not model.is_default)  # The default comes first.

    def models(self, *, include_hidden: bool = False) -> list[Model]:
        return [model for model in self._models if include_hidden or not model.hidden]

    def select(self, wanted: Choice, previous: Choice | None = None) -> Selection:
        """Return the model and effort for a turn, or raise if either is invalid.

        What `wanted` leaves out comes from `previous`, which the thread has saved, or else from the
        defaults. The previous effort is kept only if the model stays the same.
        """
        name = wanted.model
        if not name and previous:
            name = previous.model
        model = self._find(name)
        allowed = [effort.reasoning_effort for effort in model.supported_reasoning_efforts]

        keeps_model = False
        if previous:
            keeps_model = _same_name(previous.model or model.model, model.model)
        effort = wanted.effort or None
        if not effort and previous and keeps_model:
            effort = previous.effort

        if not allowed:  # Codex does not list this model, so only its provider knows its efforts.
            return Selection(model.model, effort or model.default_reasoning_effort)
        if effort is None and keeps_model:
            raise _bad_effort("EFFORT_REQUIRED", "This discussion has no saved effort", allowed)
        if effort is None:
            return Selection(model.model, model.default_reasoning_effort)
        for known_effort in [*allowed, model.default_reasoning_effort]:
            if known_effort and _same_name(known_effort, effort):
                return Selection(model.model, known_effort)
        raise _bad_effort("INVALID_EFFORT", f"{model.model} has no effort {effort!r}", allowed)

    def select_with_fallback(self, wanted: Choice) -> Selection:
        """Like `select`, but use the model's default effort if it lacks the wanted one."""
        try:
            return self.select(wanted)
        except DiscussionError as error:
            if error.code != "INVALID_EFFORT":
                raise
            return self.select(Choice(wanted.model))

    def why_not_fast(self, selection: Selection) -> str | None:
        """Return a warning if Codex would silently ignore a request for the fast service tier."""
        tiers = [tier.id for tier in self._find(selection.model).service_tiers]
        features = self.config.features or {}
        if features.get("fast_mode") is False:
            return "`fast` has no effect: your Codex config switches features.fast_mode off."
        if FAST_TIER not in tiers:
            return f"`fast` has no effect: Codex knows no fast tier for {selection.model}."
        return None

    def takes_images(self, selection: Selection) -> bool:
        return "image" in self._find(selection.model).input_modalities

    def _find(self, name: str | None) -> Model:
        """Return the named model, or the default if `name` is empty, or raise INVALID_MODEL."""
        for model in self._models:
            if name and _same_name(model.model, name):
                return model
            if not name and model.is_default:
                return model
        allowed = [model.model for model in self.models()]
        cause = f"Codex offers no model {name!r}" if name else "Codex has no default model"
        advice = f"Set model to one of: {', '.join(allowed)}."
        if not self.config.is_openais_own:
            advice += (
                " To use a model that only your provider offers, add it to `extra` "
                f"under [models] in {user_policy_file()}."
            )
        raise DiscussionError(
            "INVALID_MODEL",
            f"{cause}. {advice}",
            allowedModels=allowed,
        )


def _unlisted_model(name: str) -> Model:
    """Return a catalog entry for a model that the config names and Codex does not list."""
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
    """Return the model marked as the default, with the configured `effort` if there is one."""
    effort = effort or model.default_reasoning_effort
    return replace(model, is_default=True, hidden=False, default_reasoning_effort=effort)


def _same_name(one: str, other: str) -> bool:
    return one.casefold() == other.casefold()


def _bad_effort(code: Code, cause: str, allowed: list[str]) -> DiscussionError:
    message = f"{cause}. Set effort to one of: {', '.join(allowed)}."
    return DiscussionError(code, message, allowedEfforts=allowed)
