# The sine in the response is noise without phylogenetic signal. Without it, short chains in brms do not mix.
library(ape)
library(brms)
birds <- read.csv2("semicolons.csv")
trees <- read.nexus("trees.nex")
first <- vcv(trees[[1]], corr = TRUE)
second <- vcv(trees[[2]], corr = TRUE)
tips <- data.frame(tip = trees[[1]]$tip.label, row = rownames(first))

p <- prior(normal(0, 2)) + prior(normal(0, 5), Intercept) + prior(exponential(1), sd) + prior(exponential(1), sigma)
fit <- brm_multiple(I(Cl.size + sin(F.Mass)) ~ log(egg.mass..g.) + (1 | gr(Species, cov = A)), data = list(birds, birds),
                    data2 = list(list(A = first), list(A = second)), prior = p, chains = 2, seed = 12)
