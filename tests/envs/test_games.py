"""The games' rules, against known answers and plain Python oracles."""

import itertools
import math
from collections import deque

import gymnasium as gym
import numpy as np
import pytest
from test_docs import DOCS, blocks

from dqnkit.envs.games import GAMES, banana, grid

UP, DOWN, LEFT, RIGHT = FORWARD, BACKWARD, TURN_LEFT, TURN_RIGHT = range(4)
GLIDE, FLAP = range(2)


def staged(game, options=None, **fields):
    env = gym.make(GAMES[game], **(options or {}))
    env.reset(seed=0)
    state = env.get_state()
    for name, value in fields.items():
        state["boards"][name][0] = value
    env.set_state(state)
    return env


def board(env):
    return {name: field[0] for name, field in env.get_state()["boards"].items()}


@pytest.mark.parametrize(
    ("agent", "action", "obs", "reward", "terminated"),
    [
        ((4, 4), UP, [-1, -1, 0, -2], -1, False),
        ((4, 4), LEFT, [-2, 0, -1, -1], -1, False),
        ((4, 4), RIGHT, [0, 0, 1, -1], 10, True),
        ((4, 4), DOWN, [-1, 1, 0, 0], -1000, True),
        ((0, 0), UP, [-5, -4, -4, -5], -1, False),
        ((0, 0), LEFT, [-5, -4, -4, -5], -1, False),
        ((9, 9), DOWN, [4, 5, 5, 4], -1, False),
        ((9, 9), RIGHT, [4, 5, 5, 4], -1, False),
    ],
)
def test_grid_moves(agent, action, obs, reward, terminated):
    seen, *outcome = staged("grid", agent=agent, goal=(5, 4), enemy=(4, 5)).step(action)
    assert (seen.tolist(), outcome) == (obs, [reward, terminated, False, {}])


def test_grid_truncates_at_50_steps():
    env = staged("grid", agent=(0, 0), goal=(5, 4), enemy=(4, 5))
    assert [env.step(UP)[3] for _ in range(50)] == [False] * 49 + [True]


def test_grid_starts_are_distinct_and_even():
    envs = gym.make_vec(GAMES["grid"], 20_000)
    envs.reset(seed=0)
    cells = [envs.get_state()["boards"][name] @ [10, 1] for name in ("agent", "goal", "enemy")]
    assert all((a != b).all() for a, b in itertools.combinations(cells, 2))
    assert all(np.abs(np.bincount(each, minlength=100) - 200).max() < 60 for each in cells)


def test_the_grid_optimum_is_4_323():
    total = 0
    for goal, enemy in itertools.permutations(itertools.product(range(10), repeat=2), 2):
        if goal[0] < 5 and goal[1] < 5:  # the other quarters are mirror images
            steps, queue = {goal: 0}, deque([goal])
            while queue:
                x, y = here = queue.popleft()
                for cell in ((x + 1, y), (x - 1, y), (x, y + 1), (x, y - 1)):
                    if cell not in steps and cell != enemy and min(cell) >= 0 and max(cell) < 10:
                        steps[cell] = steps[here] + 1
                        queue.append(cell)
            total += 4 * sum(
                grid.GOAL_REWARD + (n - 1) * grid.STEP_REWARD for n in steps.values() if n
            )
    assert round(total / 970_200, 3) == 4.323


def test_grid_board_observation():
    env = staged("grid", {"observation": "board"}, agent=(1, 2), goal=(5, 4), enemy=(9, 0))
    expected = np.zeros((10, 10, 3), np.uint8)
    expected[3, 1], expected[4, 5], expected[0, 9] = (255, 255, 255), (0, 0, 255), (255, 0, 0)
    np.testing.assert_array_equal(env.step(DOWN)[0], expected)


def test_flappy_flight():
    env = staged("flappy", gaps=240)
    seen = [env.step(action)[0].tolist() for action in (FLAP, GLIDE, GLIDE)]
    assert seen == [[950, -47.5, -2], [900, -45, 3], [850, 7.5, 8]]


def test_flappy_ceiling_stops_and_floor_kills():
    env = staged("flappy", {"frameskip": 1}, y=3, gaps=120)
    assert env.step(FLAP)[0].tolist() == [995, -120, 0]
    falling = [env.step(GLIDE) for _ in range(45)]
    assert [step[2] for step in falling] == [False] * 44 + [True]
    assert falling[-1][0][1:].tolist() == env.observation_space.high[1:].tolist()


@pytest.mark.parametrize(("offset", "passes"), [(50, True), (-50, True), (51, False), (-51, False)])
def test_flappy_gap(offset, passes):
    env = staged("flappy", y=200 + offset - 22.5, distance=50, gaps=(0, 200, 300))
    obs, reward, terminated, *_ = env.step(GLIDE)
    assert (reward, terminated) == (passes, not passes)
    assert obs[:2].tolist() == ([300, offset - 100] if passes else [0, offset])


def test_flappy_truncates_at_1000_pipes():
    for score, truncated in ((998, False), (999, True)):
        env = staged("flappy", score=score, distance=50, gaps=250)
        assert env.step(GLIDE)[1:4] == (1, False, truncated)


def test_flappy_gaps_fill_their_range():
    envs = gym.make_vec(GAMES["flappy"], 2000)
    gaps = 240 - envs.reset(seed=0)[0][:, 1]
    assert 120 <= gaps.min() < 122 and 358 < gaps.max() <= 360


def test_a_flappy_step_is_ten_frames_of_a_person():
    agent, person = staged("flappy"), staged("flappy", {"frameskip": 1})
    for action in (FLAP, GLIDE, GLIDE, FLAP):
        frames = [person.step(each)[0] for each in [action] + [GLIDE] * 9]
        assert agent.step(action)[0].tolist() == frames[-1].tolist()


def arena(yellow=(), blue=(), **fields):
    """The agent at the centre facing +x, with the other bananas out of reach and sight."""
    spots = np.full((50, 2), 500.0)
    for index, spot in [*enumerate(yellow), *enumerate(blue, 25)]:
        spots[index] = spot
    fields = {"position": 0, "heading": 0} | fields
    return staged("banana", banana_x=spots[:, 0], banana_y=spots[:, 1], **fields)


def marched_ray(state, degrees, stride=0.01):
    """Rolls a ball forward in small strides until it touches something."""
    angle = state["heading"] + math.radians(degrees - 90)
    distances = np.arange(0, 50, stride)
    x, y = state["position"][:, None] + np.outer([math.cos(angle), math.sin(angle)], distances)
    apart = np.hypot(x[:, None] - state["banana_x"], y[:, None] - state["banana_y"])
    ahead = np.cos(np.arctan2(state["banana_y"] - y[0], state["banana_x"] - x[0]) - angle) > 0
    touches = (apart < banana.BANANA_RADIUS + 0.5) & ahead
    at_wall = np.maximum(abs(x), abs(y)) > 49.5
    kinds = np.stack([touches[:, :25].any(1), at_wall, touches[:, 25:].any(1)], axis=1)
    if not kinds.any():
        return [0, 0, 0, 1, 0]
    first = kinds.any(1).argmax()
    return [*kinds[first], 0, distances[first] / 50]


def test_banana_rays_against_marching():
    env, kinds = gym.make(GAMES["banana"]), 0
    for seed in range(8):
        obs, _ = env.reset(seed=seed)
        expected = [marched_ray(board(env), degrees) for degrees in (20, 90, 160, 45, 135, 70, 110)]
        np.testing.assert_allclose(obs[:35].reshape(7, 5), expected, atol=3e-4)
        kinds += np.sum(expected, axis=0)
    assert kinds.all()


@pytest.mark.parametrize(("colour", "reward", "index"), [("yellow", 1, 0), ("blue", -1, 25)])
def test_an_eaten_banana_pays_and_moves(colour, reward, index):
    env = arena(**{colour: [(6, 0)]})
    assert [r for _ in range(10) if (r := env.step(FORWARD)[1])] == [reward]
    spot = board(env)["banana_x"][index], board(env)["banana_y"][index]
    assert spot != (6, 0) and np.abs(spot).max() <= 45


def test_one_banana_a_step():
    env = arena(yellow=[(0, 0), (0, 0)])
    assert [env.step(TURN_LEFT)[1] for _ in range(3)] == [1, 1, 0]


def test_banana_velocity_is_the_agents_own():
    env = arena(heading=1.0)
    forward = [env.step(FORWARD)[0][35:] for _ in range(30)][-1]
    np.testing.assert_allclose(forward, [0, 12], atol=0.01)
    assert env.step(TURN_LEFT)[0][35] > 0  # it slides on, which is now to its right
    assert board(env)["heading"] > 1.0
    assert arena().step(BACKWARD)[0][36] < 0


def test_banana_walls_hold_for_the_300_steps():
    env = arena()
    ends = [env.step(FORWARD)[2:4] for _ in range(300)]
    assert ends == [(False, False)] * 299 + [(False, True)]
    assert board(env)["position"].tolist() == [50 - banana.AGENT_RADIUS, 0]


def test_random_banana_play_scores_near_zero():
    envs = gym.make_vec(GAMES["banana"], 200)
    envs.reset(seed=0)
    actions = np.random.default_rng(0).integers(4, size=(300, 200))
    assert abs(sum(envs.step(row)[1] for row in actions).mean()) < 0.3


def test_the_example_in_the_docs():
    names = {}
    exec(*blocks(DOCS / "games.md", "python"), names)
    assert names["env"].reset(seed=9)[0].tolist() == names["envs"].reset(seed=0)[0][9].tolist()


def test_the_banana_arena_is_frozen():
    """Every published Banana score rests on these. To change one, register a new version."""
    chosen = (banana.DRAG, banana.AGENT_RADIUS, banana.BANANA_RADIUS, banana.TOP_SPEED)
    assert chosen == (0.1, 1.0, 1.5, 12.0)
    env = arena()
    env.step(TURN_LEFT)
    assert board(env)["heading"] == pytest.approx(math.radians(30))
