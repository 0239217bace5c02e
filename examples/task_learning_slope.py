"""The reliability of a learning slope, on a simulated design like Green et al.'s (2016).

Two stimuli are each shown 15 times in each of three blocks. The split for equivalence gives one half 8 trials
of the first stimulus and 7 of the second, and the other half the reverse, so the halves add up to the slope
exactly. Splitting by stimulus counts each stimulus's own rate of learning as error, and comes out too low.
"""

import fastrel as fr

simulated = fr.simulate.learning(1000)
print(f"True reliability: {simulated.reliability:.3f}\n")
print(
    fr.task(
        simulated.data,
        person="person",
        value="score",
        slope="block",
        stimulus="stimulus",
        split=["equivalence", "by-stimulus", "first-second", "exact"],
    )
)
