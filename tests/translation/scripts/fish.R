library(ape)
library(brms)
set.seed(7)
fish <- read.csv("bonyfish.csv", row.names = 1)
fish.tree <- read.tree("bonyfish.nwk")
fish <- fish[fish.tree$tip.label, ]
fish$species <- rownames(fish)
fish$care <- as.integer(fish$paternal_care == "male")
fish$genus <- sub("_.*", "", fish$species)

fish.tree <- compute.brlen(fish.tree, method = "Grafen")
C <- vcv(fish.tree, corr = TRUE)

n.iter <- 1000
fit <- brm(care ~ spawning_mode + (1 | gr(species, cov = C)), data = fish, data2 = list(C = C),
           family = bernoulli(link = "logit"),
           prior = c(prior(normal(0, 1.5), b), prior(normal(0, 1.5), Intercept), prior(normal(0, 1), sd)),
           iter = 2 * n.iter, warmup = n.iter, chains = 2, save_pars = save_pars(all = TRUE))
fitted(fit, newdata = data.frame(spawning_mode = c("pair", "group")), re_formula = NA)
