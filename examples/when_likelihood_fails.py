"""Three textbook cases in which maximum likelihood misbehaves. The data are made up."""

import warnings

from common import save

import likelihoodlab as ll

# Each verdict is printed below, so the warnings would only repeat it.
warnings.simplefilter("ignore", ll.FitWarning)
moments = ll.estimators.Moments(ll.Binomial())

for counts in ([16, 18, 22, 25, 27], [16, 18, 22, 25, 28], [12, 17, 22, 27, 33]):
    print(counts, ll.fit(ll.Binomial(), counts), ll.estimate(moments, counts), "", sep="\n")
save(ll.plot_profile(ll.fit(ll.Binomial(), [16, 18, 22, 25, 27])), "unknown_k")

print(ll.fit(ll.Uniform(width=1), [7.31, 7.85, 7.52, 7.44, 7.96]), end="\n\n")

half_known = ll.Mixture([ll.Normal(0, 1), ll.Normal()], w=[0.5, 0.5])
print(ll.fit(half_known, [-1.1, -0.4, 0.1, 0.5, 1.2, 3.4, 3.9, 4.3, 4.8, 5.6]))
