"""The waits between eruptions of Old Faithful as a mixture. How many components are there?"""

from common import read, save

import likelihoodlab as ll

waits = read("faithful")["waiting"]
one = ll.fit(ll.Normal(), waits)
two, three = (ll.fit(ll.Mixture([ll.Normal()] * count), waits) for count in (2, 3))

print(two, end="\n\n")
print(ll.compare({"one": one, "two": two, "three": three})[["status", "aic", "bic"]], end="\n\n")
print("One against two:", ll.lr_test(two, one, draws=99), end="\n\n")
print("Two against three:", ll.lr_test(three, two, draws=99), end="\n\n")

# A short wait is followed by a long one, so rows are resampled in blocks.
boot = ll.bootstrap(two, method="block", random_seed=1)
print(ll.summary(two, boot, methods="wald"))
save(ll.plot_fit(two), "old_faithful")
