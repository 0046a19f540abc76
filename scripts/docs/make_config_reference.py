"""Writes docs/config.md from the signatures and docstrings that declare the settings."""

import inspect
import json
import re
from dataclasses import is_dataclass
from pathlib import Path

import dqnkit as dq
from dqnkit.backends.optimizers import Optimizer
from dqnkit.envs.manager import STEP_LISTS
from dqnkit.experiments.config import ENV_KEYS, Train
from dqnkit.learning.schedules import Schedule
from dqnkit.rules.rule import Rule
from dqnkit.settings import yaml_io
from dqnkit.settings.describe import describe
from dqnkit.settings.validation import Component, parameters
from dqnkit.storage.datasets.columns import Columns

PAGE = Path(__file__).parents[2] / "docs" / "config.md"
FAMILIES = STEP_LISTS | {
    "rule": Rule, "replay": dq.Sampler, "optimizer": Optimizer, "schedules": Schedule,
    "exploration": dq.Persistent, "munchausen": dq.Munchausen,
}  # fmt: skip
INTRO = f"""# Config reference

<!-- Made by scripts/docs/{Path(__file__).name}. -->

A config is a YAML file that describes one run. Only `env.id` is required, or else
`agent.dataset`.

```yaml
seed: 0
env:
  id: FrozenLake-v1
  kwargs: {{is_slippery: true}}
eval_env:  # evaluations play this env instead
  kwargs: {{is_slippery: false}}
agent: {{kind: tabular, lr: 0.1}}
train: {{steps: 20_000}}
baselines: {{by hand: "rules.py:play"}}  # a function from an observation to an action
reference: {{perfect: 1}}  # known scores, which reports draw as lines
```

The keys of `env` and `agent` are also the keywords of `dq.DQN`, where `id` is `env` and `kwargs`
is `env_kwargs`. On the command line, an override such as `agent.replay.capacity=1e6` changes one
key, and its value is YAML too.

## Code and paths

Your own code goes in as `file.py:Name` or `package.module:Name`; see [extending](extending.md).
The paths of code files, of datasets and of `agent.start_from` are looked up beside the config, and
then in the current folder.

`eval_env` takes an `id`, `kwargs` or both, and it gets the training env's wrappers. Without an `id`
it is the training env, and its `kwargs` are laid over that env's.

## Secrets

An argument of an env, or of your own code, can come from an environment variable:

```yaml
env:
  id: market.py:Market
  kwargs:
    api_key: ${{MARKET_KEY}}
    url: https://${{MARKET_HOST}}/prices
```

The value is always text. It is read each time the run starts, and no file holds it, so it may
change before a resume. Inside brackets, put it in quotes. For the text `${{NAME}}` itself, write
`$${{NAME}}`.

## Values that are refused

YAML 1.2 reads some values differently from how people mean them. dqnkit names the key and stops.

| you wrote | YAML reads | write |
|---|---|---|
| `no`, `yes`, `on`, `off` or `None` for an env or your code | text | `false`, `null`, or `"no"` |
| `target_every:` with nothing after it | none | a value, or `null` for none |
| `hidden: [1,024]` | two numbers | `[1024]` |
| `warmup: 1.000` | 1 | `1000` or `1_000` |

A file is UTF-8 or UTF-16. It may have {yaml_io.MAX_BYTES // 1024} KiB, {yaml_io.MAX_DEPTH} levels
of nesting, and {yaml_io.MAX_VALUES:,} values with its aliases expanded.
"""
PARTS = """## Parts

A part is `{kind: NAME, key: value}`, or just `NAME`; in Python it is also a class, such as
`dq.Prioritized(100_000)`. In the three lists, `{NAME: value}` and `{NAME: [values]}` give its
settings in order.
"""


def shown(default: object) -> str:
    if default is inspect.Parameter.empty:
        return "required"
    return json.dumps(describe(default)).replace('"', "")


def keys(title: str, owner: type, names: dict[str, str]) -> str:
    text = re.sub(r"\n {8}", " ", inspect.getdoc(owner if is_dataclass(owner) else owner.__init__))
    meanings = dict(re.findall(r"^ {4}(\w+): (.*)$", text, re.MULTILINE))
    defaults = {name: shown(parameter.default) for name, parameter in parameters(owner).items()}
    rows = [f"| `{key}` | `{defaults[name]}` | {meanings[name]} |\n" for key, name in names.items()]
    return f"## {title}\n\n| key | default | meaning |\n|---|---|---|\n{''.join(rows)}"


def family(title: str, base: type[Component]) -> str:
    rows = []
    for name, kind in sorted(base.kinds().items()):
        settings = ", ".join(f"`{key}` ({shown(p.default)})" for key, p in parameters(kind).items())
        rows.append(f"| `{name}` | {settings} | {' '.join(inspect.getdoc(kind).split())} |\n")
    return f"### {title}\n\n| kind | settings | meaning |\n|---|---|---|\n{''.join(rows)}"


def page() -> str:
    def own(owner: type) -> dict[str, str]:
        return {
            n: n for n in parameters(owner) if n not in (*ENV_KEYS.values(), "seed", "eval_env")
        }

    sections = [
        keys("env", dq.DQN, ENV_KEYS),
        keys("agent, with `kind: dqn` (the default)", dq.DQN, own(dq.DQN)),
        keys("agent, with `kind: tabular`", dq.QLearning, own(dq.QLearning)),
        keys("agent.dataset and agent.demonstrations, beside `path`", Columns, own(Columns)),
        keys("train", Train, own(Train)),
    ]
    return "\n".join([INTRO, *sections, PARTS, *map(family, FAMILIES, FAMILIES.values())])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
