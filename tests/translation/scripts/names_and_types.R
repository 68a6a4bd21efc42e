# Names that R completes, levels that it keeps, and types that the script declares.
library(dplyr)
library(readr)
library(stringr)
birds <- read.csv("shorebird.csv")
source("genera.R")

# partial names
birds$log.egg <- log(birds$Egg)
birds$Cl <- round(birds$Cl)
parts <- list(total = 3, share = 0.5)
completed <- parts$tot * parts$s
tree <- ape::read.nexus("trees.nex")[[1]]
tips <- tree$tip[1:3]
nodes <- c(tree$Nnode, ape::read.tree("shorebird.nwk")$Nnode, length(tree$edge.l))

# interaction
pairs <- data.frame(f = c("a", "b", "a", NA), g = factor(c("x", "y", "y", "x"), levels = c("y", "x", "z")))
pairs$all <- interaction(pairs$f, pairs$g)
pairs$code <- as.integer(interaction(pairs$f, pairs$g, sep = "_"))
pairs$seen <- interaction(pairs$f, pairs$g, drop = TRUE)

# vectors as tables
mass <- birds$F.Mass[1:4]
by.name <- as.data.frame(mass)
by.expression <- as.data.frame(unique(birds$Mat.syst))
piped <- mass %>% as.data.frame()
counts <- table(birds$Mat.syst)
by.level <- as.data.frame(counts)
stored.counts <- as.data.frame(readRDS("counts.rds"))
stored.names <- names(readRDS("counts.rds"))

# pull and text
last <- birds %>% select(Species, genus) %>% pull()
second.last <- birds %>% pull(-2)
words <- c("ab12cd3", "none", NA, "")
digits <- str_extract(words, "\\d+")
letter <- str_extract(words, "(\\d)([a-z])", group = 2)
substr(words, 2, 3) <- "XYZ"
substr(birds$genus, 1, 1) <- tolower(substr(birds$genus, 1, 1))

# declared types
write.csv(data.frame(id = c("007", "8", "9"), n = c("1", "2.5", "x"), cost = c("$1,200", "3 kg", "-"), f = c("b", "a", "b"),
                     ok = c("1", "F", "no"), rest = 1:3), "typed.csv", row.names = FALSE)
by.letters <- read_csv("typed.csv", col_types = "dinfl-")
by.names <- read_csv("typed.csv", col_types = cols(n = col_double(), f = "f", .default = col_character()))
only <- read_csv("typed.csv", col_types = cols_only(rest = col_character(), id = "?"))
