"""Models of choice among options, where the outcome is the reward for the option chosen.

Values start at `q_start`, the middle of the task's outcomes, which favours neither the options that
were tried nor the others, in any coding of rewards.
"""

import numpy as np

import dmpy_core as dm
from dmpy_core.language.parameters import with_priors
from dmpy_core.learning import Results
from dmpy_core.observation import softmax_over, with_lapses

type Vector = np.ndarray

LAPSE = with_priors(0, 1, prior="Beta(1.2, 5)", group_mean="Normal(-2.5, 1.5)")
NEUTRAL_START = {"q_start": dm.FromOutcomes("middle")}
_TEN_RULES = "Source: Wilson and Collins (2019), eLife 8, e49547."


def mark(choice: int, options: int) -> Vector:
    """1 for the option chosen and 0 for the others."""
    return np.where(np.arange(options) == choice, 1.0, 0.0)


def for_option(option: int, for_option_1: float) -> float:
    """Option 1's outcome or probability, as that of `option`. The same call converts it back."""
    return for_option_1 if option == 1 else 1 - for_option_1


def choose_by_value(q: Vector, beta: float) -> Vector:
    """P = softmax(beta * q), with `beta` in 1 / the outcome's unit."""
    return softmax_over(beta * q)


def learn_nothing(o: float, t: int, offered: Vector) -> Vector:
    """Keep a state whose only use is its length, the number of options in the data."""
    return offered


def choose_with_bias(offered: Vector, bias: float) -> Vector:
    """P(option 1) = bias; the other options share the rest equally."""
    others = len(offered) - 1
    return np.array([bias if option == 1 else (1 - bias) / others for option in range(others + 1)])


biased_random = dm.Model(
    learn_nothing,
    choose_with_bias,
    states={"offered": dm.PerOption(1)},
    parameters={"bias": dm.Parameter(0, 1)},
    reset_on=[],
    name="biased_random",
    description=f"""
        Chooses at random, with a bias for or against option 1.
        P(choice = 1) = bias; the other options share the rest equally.
        {_TEN_RULES}
    """,
)


def plan_next_choice(o: float, t: int, choice: int, plan: Vector) -> Vector:
    """Mark the option chosen after a win (o > 0), and otherwise all the others."""
    stay = mark(choice, len(plan))
    plan = stay if o > 0 else 1 - stay
    return plan


def follow_plan(plan: Vector, epsilon: float) -> Vector:
    """Take one of the marked options, or with probability `epsilon` any option."""
    return with_lapses(plan / np.sum(plan), epsilon)


win_stay_lose_shift = dm.Model(
    plan_next_choice,
    follow_plan,
    states={"plan": dm.PerOption(1)},
    parameters={"epsilon": dm.Parameter(0, 1)},
    coding={"outcome": {-1, 0, 1}},
    name="win_stay_lose_shift",
    description=f"""
        Repeats a choice after a win (outcome 1), and takes another option otherwise.
        A share epsilon of the choices, and the first, are random.
        {_TEN_RULES}
    """,
)


def update_chosen(o: float, t: int, choice: int, q: Vector, alpha: float) -> Results:
    """The delta rule: pe = o - q[choice]; q[choice] += alpha * pe."""
    chosen_value = q[choice]
    pe = o - chosen_value
    q[choice] += alpha * pe
    return q, pe, chosen_value


delta_rule = dm.Model(
    update_chosen,
    choose_by_value,
    states={"q": dm.PerOption("q_start")},
    parameters={"alpha": dm.Parameter(0, 1), "beta": dm.Parameter(0), **NEUTRAL_START},
    name="delta_rule",
    description=f"""
        Moves the chosen option's value, from q_start, towards the reward at a fixed rate.
        pe = outcome - q[choice];  q[choice] += alpha * pe;  P = softmax(beta * q)
        {_TEN_RULES}
    """,
)

delta_rule_free_start = delta_rule.replace(
    parameters={"q_start": dm.Parameter()},
    name="delta_rule_free_start",
    description="""
        The delta rule with a fitted starting value, for optimism or pessimism.
        As delta_rule, with q_start free.
        Source: Sutton and Barto (2018), Reinforcement Learning, 2nd edition, chapter 2.
    """,
)


def update_by_sign(
    o: float, t: int, choice: int, q: Vector, alpha_pos: float, alpha_neg: float
) -> Results:
    """The delta rule, at `alpha_neg` where pe < 0 and otherwise at `alpha_pos`."""
    alpha = alpha_neg if o < q[choice] else alpha_pos
    q, pe, chosen_value = update_chosen(o, t, choice, q, alpha)
    return q, pe, chosen_value


delta_rule_two_rates = dm.Model(
    update_by_sign,
    choose_by_value,
    states={"q": dm.PerOption("q_start")},
    parameters={
        "alpha_pos": dm.Parameter(0, 1),
        "alpha_neg": dm.Parameter(0, 1),
        "beta": dm.Parameter(0),
        **NEUTRAL_START,
    },
    name="delta_rule_two_rates",
    description="""
        The delta rule with one rate for positive prediction errors and one for negative.
        q[choice] += (alpha_neg if pe < 0 else alpha_pos) * pe
        Source: Lefebvre et al. (2017), Nature Human Behaviour 1, 0067.
    """,
)


def update_and_forget(
    o: float, t: int, choice: int, q: Vector, alpha: float, forgetting: float, q_start: float
) -> Results:
    """The delta rule, and q[other] += forgetting * (q_start - q[other])."""
    q, pe, chosen_value = update_chosen(o, t, choice, q, alpha)
    q += (1 - mark(choice, len(q))) * forgetting * (q_start - q)
    return q, pe, chosen_value


delta_rule_forgetting = delta_rule.replace(
    learning=update_and_forget,
    parameters={"forgetting": dm.Parameter(0, 1)},
    name="delta_rule_forgetting",
    description="""
        The delta rule, while the values of unchosen options fade back to their start.
        q[other] += forgetting * (q_start - q[other])
        Source: Ito and Doya (2009), Journal of Neuroscience 29, 9861-9874.
    """,
)


def update_with_kernel(
    o: float, t: int, choice: int, q: Vector, kernel: Vector, alpha: float, alpha_kernel: float
) -> Results:
    """The delta rule, and kernel += alpha_kernel * (chosen - kernel), a trace of choices."""
    q, pe, chosen_value = update_chosen(o, t, choice, q, alpha)
    kernel += alpha_kernel * (mark(choice, len(kernel)) - kernel)
    return q, kernel, pe, chosen_value


def choose_with_kernel(q: Vector, kernel: Vector, beta: float, beta_kernel: float) -> Vector:
    """P = softmax(beta * q + beta_kernel * kernel)."""
    return softmax_over(beta * q + beta_kernel * kernel)


delta_rule_choice_kernel = delta_rule.replace(
    learning=update_with_kernel,
    observation=choose_with_kernel,
    states={"kernel": dm.PerOption(0)},
    parameters={"alpha_kernel": dm.Parameter(0, 1), "beta_kernel": dm.Parameter()},
    name="delta_rule_choice_kernel",
    description=f"""
        The delta rule with a tendency to repeat, or avoid, recent choices.
        kernel += alpha_kernel * (chosen - kernel);  P = softmax(beta * q + beta_kernel * kernel)
        {_TEN_RULES}
    """,
)


def choose_with_lapses(q: Vector, beta: float, lapse: float) -> Vector:
    """P = (1 - lapse) * softmax(beta * q) + lapse / options."""
    return with_lapses(softmax_over(beta * q), lapse)


delta_rule_lapse = delta_rule.replace(
    observation=choose_with_lapses,
    parameters={"lapse": LAPSE},
    name="delta_rule_lapse",
    description="""
        The delta rule with a share of choices made at random.
        P = (1 - lapse) * softmax(beta * q) + lapse / options
        Source: Guitart-Masip et al. (2012), NeuroImage 62, 154-166.
    """,
)


def update_both_by_inference(
    o: float, t: int, choice: int, q: Vector, alpha: float, outcome_middle: float
) -> Results:
    """The delta rule, and the other option learns from 2 * outcome_middle - o."""
    q, pe, chosen_value = update_chosen(o, t, choice, q, alpha)
    q, _, _ = update_chosen(2 * outcome_middle - o, t, 1 - choice, q, alpha)
    return q, pe, chosen_value


delta_rule_counterfactual = delta_rule.replace(
    learning=update_both_by_inference,
    states={"q": ["q_start", "q_start"]},
    parameters={"outcome_middle": dm.FromOutcomes("middle")},
    name="delta_rule_counterfactual",
    description="""
        The delta rule for two options, taking it that the other had the opposite outcome.
        opposite = 2 * outcome_middle - outcome, which for outcomes of 0 and 1 is 1 - outcome
        q[other] += alpha * (opposite - q[other])
        Source: Glaescher, Hampton and O'Doherty (2009), Cerebral Cortex 19, 483-495.
    """,
)


def update_both_from_feedback(
    o: float,
    t: int,
    choice: int,
    outcome_0: float,
    outcome_1: float,
    q: Vector,
    alpha: float,
    alpha_forgone: float,
) -> Results:
    """The delta rule, and the other option learns from its own outcome where that is shown."""
    q, pe, chosen_value = update_chosen(o, t, choice, q, alpha)
    forgone = outcome_1 if choice == 0 else outcome_0
    forgone_pe = forgone - q[1 - choice]
    if not np.isnan(forgone):
        q[1 - choice] += alpha_forgone * forgone_pe
    return q, pe, chosen_value, forgone_pe


delta_rule_full_feedback = delta_rule.replace(
    learning=update_both_from_feedback,
    states={"q": ["q_start", "q_start"]},
    parameters={"alpha_forgone": dm.Parameter(0, 1)},
    allow_missing=["outcome_0", "outcome_1"],
    name="delta_rule_full_feedback",
    description="""
        The delta rule for two options, also learning from the forgone outcome where it is shown.
        forgone_pe = outcome_<other> - q[other];  q[other] += alpha_forgone * forgone_pe
        Source: Palminteri et al. (2015), Nature Communications 6, 8096.
    """,
)


def update_by_associability(
    o: float,
    t: int,
    choice: int,
    q: Vector,
    associability: Vector,
    alpha: float,
    eta: float,
    outcome_range: float,
) -> Results:
    """The delta rule at the rate alpha * associability, which follows |pe| / outcome_range."""
    chosen_associability = associability[choice]
    q, pe, chosen_value = update_chosen(o, t, choice, q, alpha * chosen_associability)
    surprise = min(abs(pe) / outcome_range, 1)
    associability[choice] += eta * (surprise - chosen_associability)
    return q, associability, pe, chosen_value, chosen_associability


pearce_hall = delta_rule.replace(
    learning=update_by_associability,
    states={"associability": dm.PerOption(1)},
    parameters={"eta": dm.Parameter(0, 1), "outcome_range": dm.FromOutcomes("range")},
    name="pearce_hall",
    description="""
        The delta rule, learning faster about options that have lately been surprising.
        q[choice] += alpha * associability[choice] * pe
        surprise = |pe| / outcome_range, up to 1; for outcomes of 0 and 1 it is |pe|
        associability[choice] += eta * (surprise - associability[choice]), from 1
        Source: Li et al. (2011), Nature Neuroscience 14, 1250-1252.
    """,
)


def update_by_experience(
    o: float,
    t: int,
    choice: int,
    q: Vector,
    experience: Vector,
    phi: float,
    rho: float,
    q_start: float,
) -> Results:
    """Average the outcome into q[choice], with a weight of 1 / experience[choice]."""
    chosen_value, before = q[choice], experience[choice]
    pe = o - chosen_value
    after = rho * before + 1
    # Values shrink towards their start. Towards 0, the coding of rewards would matter.
    q[choice] = q_start + (phi * before * (chosen_value - q_start) + o - q_start) / after
    experience[choice] = after
    return q, experience, pe, chosen_value


experience_weighted_attraction = dm.Model(
    update_by_experience,
    choose_by_value,
    states={"q": dm.PerOption("q_start"), "experience": dm.PerOption(0)},
    parameters={
        "phi": dm.Parameter(0, 1),
        "rho": dm.Parameter(0, 1),
        "beta": dm.Parameter(0),
        **NEUTRAL_START,
    },
    name="experience_weighted_attraction",
    description="""
        Gives each new reward less weight as experience of the option grows.
        With n = experience[choice]:  experience[choice] = rho * n + 1
        q[choice] = (phi * n * q[choice] + outcome) / experience[choice];  P = softmax(beta * q)
        Values and outcomes are counted from q_start.
        Source: den Ouden et al. (2013), Neuron 80, 1090-1100.
    """,
)
