"""All 92,378 split-halves of a simulated 20-item scale in 2,000 resamples. Saves split-halves.png."""

import fastrel as fr

answers = fr.simulate.items(500, 20, "facets", responses="likert").data
result = fr.split_halves(answers)
print(result)

odd_even = fr.split_halves(answers, splits="odd-even").splits.iloc[0]
print(f"\nThe odd-even split alone gives {odd_even.estimate:.3f} [{odd_even.low:.3f}, {odd_even.high:.3f}].")

result.plot().figure.savefig("split-halves.png", dpi=110)
