library(dplyr)
library(brms)

sleep <- read.csv("sleepstudy.csv")
sleep <- sleep |>
  mutate(Reaction = ifelse(Reaction > 420, NA, Reaction / 100)) |>
  group_by(Subject) |>
  mutate(baseline = first(Reaction), centred = Reaction - mean(Reaction, na.rm = TRUE), visit = row_number()) |>
  filter(sum(is.na(Reaction)) < 2) |>
  ungroup()

people <- sleep |>
  group_by(Subject, late = Days >= 5) |>
  summarise(n = n(), average = mean(Reaction), spread = sd(Reaction, na.rm = TRUE)) |>
  mutate(share = average / sum(average)) |>
  ungroup()

weak <- set_prior("normal(0, 2)") + set_prior("normal(0, 5)", class = "Intercept") +
  set_prior("exponential(1)", class = "sigma")
fit <- brm(average ~ late + spread, people, prior = weak, chains = 2, seed = 4)
bayes_R2(fit)
