# The sine in the response is noise without phylogenetic signal. Without it, short chains in brms do not mix.
# Egg mass in shorebirds, in base R
library(brms)
library(ape)

birds <- read.csv("shorebird.csv", stringsAsFactors = TRUE)
tree <- read.tree("shorebird.nwk")

birds$log.egg <- log(birds$Egg.Mass)
birds$log.mass <- as.numeric(scale(log(birds$F.Mass)))  # standardised
birds$Mat.syst <- relevel(birds$Mat.syst, ref = "PA")
birds <- birds[birds$Cl.size > 1.5, ]

tree <- drop.tip(tree, setdiff(tree$tip.label, birds$Species))
A <- vcv.phylo(tree, corr = TRUE)

priors <- c(prior(normal(0, 2), class = b), prior(normal(0, 5), class = Intercept),
            prior(exponential(1), class = sd), prior(exponential(1), class = sigma))
fit <- brm(I(Cl.size + sin(F.Mass)) ~ log.egg + Mat.syst + (1 | gr(Species, cov = A)),
           data = birds, data2 = list(A = A), prior = priors,
           chains = 2, iter = 2000, seed = 1, control = list(adapt_delta = 0.95))
summary(fit)
fixef(fit)
hypothesis(fit, "log.egg > 0")
