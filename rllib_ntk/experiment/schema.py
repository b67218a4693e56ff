"""An experiment: an environment, what is known about it, how to learn, and when to stop."""

from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any, Self

import gymnasium
from gymnasium.envs.registration import EnvSpec
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    WithJsonSchema,
)
from pydantic.json_schema import SkipJsonSchema

from rllib_ntk.constraints.action_mask import mask_on_offer
from rllib_ntk.constraints.callables import Call
from rllib_ntk.constraints.declarations import Budget, Constraint, as_budget
from rllib_ntk.constraints.problem import Problem
from rllib_ntk.envs import data, importing, known, making
from rllib_ntk.errors import InputError
from rllib_ntk.experiment.origins import Entry, Origins
from rllib_ntk.experiment.settings import Settings
from rllib_ntk.spaces.actions import ActionLayout
from rllib_ntk.spaces.observations import ObservationLayout

FORMAT = 2
VECTOR_COPIES = 8  # by default
_CLOSED = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


def _env(value: Any) -> Any:
    if not (isinstance(value, EnvSpec) or callable(value) or (isinstance(value, str) and value.strip())):
        raise InputError('env: give a Gymnasium id such as CartPole-v1, or "file.py:ClassName".')
    return value


def _constant_as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, int | float) else value


def _rising(ends: tuple[int, int]) -> tuple[int, int]:
    if not 0 <= ends[0] <= ends[1]:
        raise InputError(
            f"reset_seeds: {list(ends)} must be the least seed and then the greatest, from 0 up."
        )
    return ends


Env = Annotated[Any, BeforeValidator(_env), WithJsonSchema({"type": "string"})]
Definition = Annotated[str, BeforeValidator(_constant_as_text, json_schema_input_type=str | float)]


class Resources(BaseModel):
    """What to train on."""

    model_config = _CLOSED

    env_runners: int = Field(default=0, ge=0, le=10_000)
    """Processes that collect episodes; with 0 the main process does."""
    learners: int = Field(default=0, ge=0, le=1_000)
    """Processes that update the network; with 0 the main process does."""
    gpus_per_learner: float = Field(default=0, ge=0, le=64)
    """GPUs for each learner: 1, or a fraction of one."""
    envs_per_runner: int | None = Field(default=None, ge=1, le=10_000)
    """Environments that each runner steps side by side."""


class Stop(BaseModel):
    """A run ends at the first of these."""

    model_config = _CLOSED

    episodes: int | None = Field(default=None, ge=1, le=10**15)
    """Training episodes finished."""
    env_steps: int | None = Field(default=None, ge=0, le=10**15)
    """Environment steps taken. With 0, the policy is only corrected, proved and judged."""
    seconds: float | None = Field(default=None, gt=0)
    """Time spent training."""
    mean_return: float | None = None
    """The mean return of the last 100 episodes."""


class Experiment(BaseModel):
    """An rllib-ntk experiment."""

    model_config = _CLOSED

    env: Env
    """A Gymnasium id, "module:Id-v0", "module:callable" or "file.py:callable"."""
    env_config: dict[str, Any] = {}
    """Keyword arguments for the environment."""
    reset_seeds: Annotated[tuple[int, int], AfterValidator(_rising)] | None = None
    """The least and the greatest seed that `reset` takes, where that is a scenario's number."""
    features: list[str] | None = None
    """A name for each entry of the observation; built in for shipped tasks."""
    actions: dict[str, int | list[int]] | list[str] = {}
    """Names for actions or sets of actions; for any other space than a Discrete, for its parts."""
    define: dict[str, Definition] = {}
    """Derived features, as expressions."""
    action_mask: str | None = Field(default=None, min_length=1, max_length=1000)
    """Where the environment gives its legal actions: info.KEY, obs.KEY or action_masks()."""
    constraints: list[Constraint] = []
    """Points (`at`), regions (`within`), rules (`when`) and conditions on the action (`require`)."""
    budgets: list[Annotated[Budget, BeforeValidator(as_budget)]] = []
    """Limits on what episodes may cost."""
    start_from: str | None = Field(default=None, min_length=1)
    """A run folder or an ONNX file whose policy training starts from."""
    algorithm: Settings = Settings()
    resources: Resources = Resources()
    stop: Stop = Stop()
    seed: int = Field(default=0, ge=0, lt=2**32)
    folder: SkipJsonSchema[Path | None] = None
    """Where relative names of code start. None is the working folder."""

    _origins: Origins = PrivateAttr(default_factory=Origins)

    def __eq__(self, other: object) -> bool:
        """Equal experiments run alike, whichever files they were read from."""
        return isinstance(other, Experiment) and self._content() == other._content()

    def _content(self) -> dict[str, Any]:
        return dict(self) | {"folder": self.code_folder}

    @property
    def origins(self) -> Origins:
        """The file and the lines that it was read from."""
        return self._origins

    @property
    def origin(self) -> str | None:
        """`start_from` as a full path. A relative one starts at the file's folder."""
        return self.start_from and str(
            ((self.folder or Path.cwd()) / Path(self.start_from).expanduser()).resolve()
        )

    @property
    def envs_per_runner(self) -> int:
        """As given, or else as the agent likes it."""
        return self.resources.envs_per_runner or self.algorithm.agent.envs_per_runner

    @property
    def code_folder(self) -> Path | None:
        """The folder that another process needs in order to find the environment, a callable or data, if any."""
        code = self._code()
        homes = [each.rpartition(":")[0] for each in code if isinstance(each, str)]
        has_code = any(
            importing.source_beside(home, self.folder) for home in homes if not Path(home).is_absolute()
        )
        if has_code or data.names_a_file(self.env_config, self.folder or Path.cwd()):
            return (self.folder or Path.cwd()).resolve()
        return next(filter(None, map(importing.folder_of, filter(callable, code))), None)

    @property
    def sources(self) -> list[Path]:
        """The user's own files and packages that it names. Installed ones are left out."""
        folder = self.code_folder or self.folder
        paths = [each if isinstance(each, str) else importing.path_to(each) for each in self._code()]
        homes = {path.rpartition(":")[0] for path in paths if path}
        return sorted({source for home in homes if (source := importing.source_beside(home, folder))})

    def _code(self) -> list[Any]:
        """The environment, the network and the functions, each as an import path or as itself."""
        spec = gymnasium.registry.get(self.env) if isinstance(self.env, str) else self.env
        values = [value for entry in [*self.constraints, *self.budgets] for _, value in entry]
        code = [spec.entry_point if isinstance(spec, EnvSpec) else self.env, self.algorithm.network]
        code += [value.path for value in values if isinstance(value, Call)] + list(filter(callable, values))
        return [each for each in code if each and not str(each).startswith("rllib_ntk.")]

    def moved(self, to: Callable[[Path], Path]) -> Self:
        """The same experiment, with the code that was at each path now at `to(path)`."""
        folder = self.folder and to(self.folder.resolve())
        return self.model_copy(update={"env": making.moved(self.env, self.folder, to), "folder": folder})

    def make_env(self, render_mode: str | None = None) -> Any:
        """One environment, or one vector environment."""
        if folder := self.code_folder:
            importing.search_folder(folder)
        try:
            settings = data.opened(self.env_config, self.folder or Path.cwd())
            env = making.make_env(
                self.env, settings, self.folder, render_mode, self.resources.envs_per_runner or VECTOR_COPIES
            )
            if self.reset_seeds and making.is_vector(env):
                raise InputError("reset_seeds: a vector environment seeds its own episodes. Leave it out.")
            return making.Scenarios(env, *self.reset_seeds) if self.reset_seeds else env
        except InputError as error:
            raise self.located(error) from error.__cause__

    def problem(self) -> Problem:
        """The constraints and budgets, resolved against the environment's spaces and built-in names."""
        with closing(self.make_env()) as env:
            try:
                names = known.merged(known.vocabulary(env), self.features, self._actions(env), self.define)
                observations = ObservationLayout.from_space(making.spaces_of(env)[0], names.features)
                actions = ActionLayout.from_space(making.spaces_of(env)[1], names.actions)
                return Problem(
                    observations, actions, names.define, self.constraints, self.budgets, self.action_mask
                )
            except InputError as error:
                raise self.located(error) from error.__cause__

    def unused_mask(self, problem: Problem) -> str | None:
        """What `action_mask` could be, if it is not set and the environment seems to give one."""
        if self.action_mask or problem.actions.continuous:
            return None
        with closing(self.make_env()) as env:
            return mask_on_offer(env, problem.observations.raw, problem.actions)

    def _actions(self, env: gymnasium.Env) -> dict[str, Any]:
        if isinstance(self.actions, Mapping):
            return self.actions
        return dict(ActionLayout.from_space(making.spaces_of(env)[1], self.actions).names)

    def located(self, error: InputError) -> InputError:
        """The error with the file's name, and the line of the entry that its message starts with."""
        message = str(error)
        return self._origins.error(self._origins.narrowed(self._subject(message), message), message)

    def _subject(self, message: str) -> Entry:
        head = message.partition(":")[0]
        for section in ("constraints", "budgets"):
            for position, declaration in enumerate(getattr(self, section)):
                if repr(declaration.name or f"{section[:-1]} {position + 1}") in head:
                    return section, position
        return tuple(head.partition(" ")[0].split("."))
