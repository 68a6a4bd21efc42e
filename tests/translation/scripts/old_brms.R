## The idiom of brms's first phylogenetic vignette
require(brms)
phylo <- ape::compute.brlen(ape::read.tree("shorebird.nwk"))
data_simple <- read.table("shorebird.csv", header = TRUE, sep = ",")
data_simple$phylo <- data_simple$Species

inv.phylo <- MCMCglmm::inverseA(phylo, nodes = "TIPS", scale = TRUE)
A <- solve(inv.phylo$Ainv)
rownames(A) <- rownames(inv.phylo$Ainv)

model_simple <- brm(
  Cl.size ~ log10(M.Mass) + (1|phylo), data = data_simple,
  family = gaussian(), cov_ranef = list(phylo = A),
  prior = c(
    prior(normal(0, 2), "b"),
    prior(normal(0, 5), "Intercept"),
    prior(exponential(1), "sd"),
    prior(exponential(1), "sigma")
  ),
  chains = 2, cores = 1, inits = 0
)
hyp <- "sd_phylo__Intercept^2 / (sd_phylo__Intercept^2 + sigma^2) = 0"
(hyp <- hypothesis(model_simple, hyp, class = NULL))
