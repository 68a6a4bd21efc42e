# The sine in the response is noise without phylogenetic signal. Without it, short chains in brms do not mix.
# Data and a tree that were saved from R
library(brms)
load("shorebird.RData")
tree <- readRDS("tree.rds")
tree$tip.label <- gsub("_", " ", tree$tip.label)
stored$name <- gsub("_", " ", stored$Species)
in.tree <- stored[stored$name %in% tree$tip.label, ]
tips <- data.frame(name = tree$tip.label)
A <- ape::vcv.phylo(tree, corr = TRUE)

p <- prior(normal(0, 2)) + prior(normal(0, 5), Intercept) + prior(exponential(1), sd) + prior(exponential(1), sigma)
fit <- brm(I(Cl.size + sin(F.Mass)) ~ z + log(Egg.Mass) + system + (1 | gr(name, cov = A)), in.tree, prior = p, data2 = list(A = A),
           chains = 2, seed = 11)
