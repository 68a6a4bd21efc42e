# Steps in which R does something that pandas would not, and no model. Every variable is compared with R's.
library(dplyr)
library(tidyr)
library(readr)

birds <- read.csv("shorebird.csv")[1:12, ]
birds$genus <- sub("_.*", "", birds$Species)
raw <- read.csv("awkward.csv", stringsAsFactor = FALSE, na.string = c("", "NA"))

# names travel with a vector
common <- names(which(table(birds$genus) > 1))
with.gaps <- names(which(colSums(is.na(raw)) > 0))
means <- tapply(birds$F.Mass, birds$genus, mean)
from.names <- rownames(data.frame(mass = means))
bound.names <- rownames(cbind(means, twice = 2 * means))
pair <- c(a = 1, b = 2)
kept <- c(names(rep(pair, 2)), names(c(pair, 5)), names(c(first = 0, pair)), names(birds$F.Mass[1:2] * pair))
counts <- as.data.frame(table(birds$genus))
named.counts <- with(birds, data.frame(table(genus)))

# row names
named <- birds
rownames(named) <- named$Species
by.start <- named[c("Aphriza", "Calidris", "zzz", "Arenaria_interpres"), 1:2]
repeated <- rownames(rbind(named[1:2, ], named[2:3, ]))
below <- rownames(bind_rows(list(a = named[1:2, ], b = named[3:4, ])))
beside <- rownames(cbind(birds[5:6, 1:2], z = 1:2))

# assignment makes a table or a column longer
grown <- birds[1:3, 2:3]
grown[nrow(grown) + 1, ] <- 0
named["outgroup", "F.Mass"] <- 1
filled <- birds[1:4, 1:2]
for (i in 1:2) filled$first[i] <- i
filled$large[filled$M.Mass > 150] <- "yes"

# numbers
product <- raw$flag * raw$other
difference <- raw$flag - raw$other
grown.flag <- exp(raw$flag) + log1p(raw$other)
halves <- c(round(c(0.45, 0.65, 6.45), 1), round(c(0.005, 0.525), 2))
equal <- data.frame(g = rep(1:2, each = 3), x = c(0.1, 0.1, 0.1, 1, 2, 4)) %>%
  group_by(g) %>%
  mutate(z = as.numeric(scale(x)), by.hand = (x - mean(x)) / sd(x), high = x >= mean(x))
truths <- factor(raw$flag, levels = 0:1)
cells <- length(2 * as.matrix(birds[2:3]))
times <- function(x, k = NULL) if (!is.null(k) && k > 1) x * k else x
lazy <- c(times(1), times(1, 3), is.null(NULL) || NULL > 1, NA && FALSE)

# groups
transformed <- birds %>% group_by(genus) %>% transform(one = 1) %>% mutate(size = n())
regrouped <- birds %>% group_by(genus) %>% mutate(genus = substr(genus, 1, 1), size = n())
column <- "F.Mass"
chosen <- birds %>% group_by(genus) %>% summarise(top = max(.data[[column]]))

# text, factors and dates
posix <- gsub("[\\s]", "-", c("a s", "b\\"))
perl <- gsub("[\\s]", "-", c("a s", "b\\"), perl = TRUE)
open.ended <- cut(birds$F.Mass, c(0, 100, Inf))
still.factor <- replace_na(factor(c("b", NA, "a")), "b")
grid <- expand.grid(x = 1:2, g = c("b", "a"), stringsAsFactors = FALSE)
write.csv(data.frame(g = c(1, 1, 2), day = c("2020-03-01", "2019-12-31", "2021-01-05")), "days.csv", row.names = FALSE)
days <- read_csv("days.csv") %>%
  bind_rows(., .) %>%
  group_by(g) %>%
  summarise(start = min(day), span = as.numeric(max(day) - min(day))) %>%
  mutate(start = as.character(start))
threat <- data.frame(g = c(1, 1, 2), status = ordered(c("low", "high", "mid"), c("low", "mid", "high")))
worst <- threat %>% group_by(g) %>% summarise(status = max(status))
codes <- c(sapply(threat$status, as.numeric), as.numeric(threat$status[[2]]))

# `!!` is no double negation, and whole numbers do not overflow
genus <- "Calidris"
limit <- 50
injected <- filter(birds, genus == !!genus, F.Mass > !!limit)
write.csv(data.frame(n = c(2000000000L, 3L)), "large.csv", row.names = FALSE)
large <- read.csv("large.csv") %>% mutate(square = n^2 * n, product = n * 1000000 * 1000000)
distances <- ape::vcv(ape::read.tree("shorebird.nwk"))["Calidris_alba", ][birds$Species]

# trees
tree <- ape::read.tree("shorebird.nwk")
first.tips <- tree$tip[1:3]
named.tips <- ape::read.nexus("trees.nex")$UNTITLED$tip.label[1:3]
