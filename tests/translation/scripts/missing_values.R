# Comparisons with missing values, in every way that base R has
library(brms)
d <- read.csv("birdextinct.csv")
d$nesting[c(2, 5, 40)] <- NA
d[d$time > 40, "size"] <- NA
d$kind <- factor(d$status, levels = c(1, 0), labels = c("resident", "migrant"))
d$kind[10:12] <- NA
d$dense <- d$nesting > 3
d$score <- (d$nesting > 3) + (d$time > 5)
d$label <- ifelse(d$kind == "resident" & d$nesting < 2, "rare", "other")

bracket <- d[d$nesting != 1, ]
kept <- d[which(d$kind != "migrant"), ]
negated <- subset(d, !(nesting > 3), select = c(species, time, nesting))
either <- subset(d, nesting > 3 | size == 1)
complete <- na.omit(d)
sorted <- d[order(d$kind, -d$nesting), c("species", "nesting")]

p <- c(set_prior("normal(0, 2)"), set_prior("normal(0, 5)", "Intercept"), set_prior("exponential(1)", "sigma"))
fit <- brm(log(time) ~ nesting + kind + size, data = bracket, prior = p, chains = 2, seed = 5)
print(fit)
