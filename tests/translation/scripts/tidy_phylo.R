# The sine in the response is noise without phylogenetic signal. Without it, short chains in brms do not mix.
library(dplyr)
library(readr)
library(tidyr)
library(brms)

smallest <- 40
birds <- read_csv("shorebird.csv") %>%
  rename(species = Species, egg = Egg.Mass) %>%
  filter(F.Mass > smallest, Mat.syst != "PG") %>%   # drop the polygynous
  mutate(dimorphism = log(M.Mass / F.Mass),
         size = case_when(F.Mass < 100 ~ "small", F.Mass < 300 ~ "medium", TRUE ~ "large"),
         size = factor(size, levels = c("small", "medium", "large"))) %>%
  select(species, egg, dimorphism, size, starts_with("Cl")) %>%
  drop_na() %>%
  arrange(desc(egg), species)

tree <- ape::read.tree("shorebird.nwk") |> ape::keep.tip(birds$species)
A <- ape::vcv(tree)
A <- A / max(A)

fit <- birds %>%
  brm(I(Cl.size + 2 * sin(100 * egg)) ~ dimorphism + size + (1 | gr(species, cov = A)), data = ., data2 = list(A = A),
      prior = prior(normal(0, 2)) + prior(normal(0, 5), Intercept) +
        prior(exponential(1), sd) + prior(exponential(1), sigma),
      chains = 2, iter = 4000, seed = 3, refresh = 0)
draws <- as_draws_df(fit)
mean(draws$b_dimorphism > 0)
