"""EnvPool takes its seed when it is made, and ignores one given to `reset`.

Left so, every runner would play the same episodes, and a verdict would count each of them many times.
"""

from typing import Any

from gymnasium.vector import VectorWrapper


def is_pool(env: Any) -> bool:
    """Bare, or inside wrappers."""
    return any(base.__module__.startswith("envpool.") for base in type(env.unwrapped).__mro__)


def reseeded(env: Any, seed: int) -> Any:
    """A new pool with the same settings. Any wrappers are kept, and hold the new one from now on."""
    if isinstance(env, VectorWrapper):
        env.env = reseeded(env.env, seed)
        return env
    spec = type(env.spec)
    return type(env)(spec(spec.gen_config(**env.config | {"seed": seed, "env_seed": []})))
