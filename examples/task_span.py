"""The reliability of a span score from master-plan thirds, on a simulated design like Green et al.'s (2016).

Each of four list lengths comes three times, and each third takes one trial of every length. Without rotation
the thirds are the first, second and third presentations, which practice makes unlike. Rotating spreads early
and late trials over the thirds.
"""

import fastrel as fr

simulated = fr.simulate.span(1000)
print(f"True reliability: {simulated.reliability:.3f}\n")
print(
    fr.task(
        simulated.data,
        person="person",
        value="score",
        stratify="length",
        split=["master-plan-1", "master-plan-2", "master-plan-0", "by-trial"],
        parts=3,
    )
)
