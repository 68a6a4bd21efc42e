# Many small steps on awkward data, and no model. Every variable is compared with R's.
library(ape)
library(dplyr)
library(tidyr)
library(readr)
library(tibble)
library(magrittr)

raw <- read.csv("awkward.csv")
as.is <- read.csv("awkward.csv", check.names = FALSE, na.strings = c("", "NA", "N/A"), strip.white = TRUE)[2:8]
factors <- read.csv("awkward.csv", stringsAsFactors = T, row.names = "id")
no.header <- read.csv("awkward.csv", header = FALSE, skip = 1, nrows = 3)
tidy <- read_csv("awkward.csv")
spaces <- read.table("spaces.txt")
space.names <- rownames(spaces)

d <- raw
names(d)[names(d) == "body.mass..g."] <- "mass"
d$n <- d$X2nd
d$X2nd <- NULL
d$f <- factor(d$kind)
d$o <- factor(d$code, levels = c(10, 9, 7, 1), ordered = TRUE)
copied <- d
copied$mass <- 0

# operators
sums <- d$flag + d$other
minus <- -d$flag
scaled <- d$flag * 2.5 - d$mass / d$n
powers <- d$code^-1 + d$code^20 + (-d$n)^2 - d$n^2
remainders <- d$mass %% 3 + d$mass %/% 2
against <- d$o > "9"
by.number <- d$o == 7
by.text <- d$code == "10"
collated <- d$kind < "b"
kleene <- (d$flag | d$mass > 1) & !d$other
numeric.logic <- d$n & d$code
recycled <- 1:6 * c(1, -1)
shifted <- d$mass[2:7] - d$mass[1:6]
reordered <- d[7:1, ]$mass + d$mass
member <- d$kind %in% c("apple", NA)
rounded <- round(d$mass, 2) + round(c(0.5, 1.5, 2.5, -0.5, 0.15, 0.25, 0.35), 1)
logs <- log(abs(d$mass) + 1, base = 3) + log(d$code, 10) + sqrt(d$flag == TRUE)
lowest <- pmin(d$mass, d$n, na.rm = TRUE)
single <- 7 %/% 2 + 2^-1 - -3
scalar.not <- !TRUE

# factors
codes <- as.numeric(d$o)
labelled <- as.numeric(as.character(d$o))
unread <- as.numeric(d$note)
chosen <- ifelse(d$flag, d$f, -1)
mixed <- ifelse(d$mass > 1, "big", d$n)
untaken <- ifelse(d$code > 0, d$n, "never")
numbers <- factor(c(10, 9, 100, 9.5))
merged.levels <- d$f
levels(merged.levels) <- c("none", "fruit", "fruit", "berry")
one.level <- d$f
levels(one.level)[2] <- "pear"
third <- relevel(d$f, 3)
bins <- cut(d$mass, c(-Inf, 0, 10, Inf))
named.bins <- cut(d$mass, breaks = c(-2, 0, 10), labels = c("low", "high"), include.lowest = TRUE)
crossed <- droplevels(interaction(d$f, d$kind.1))
invalid <- d$f
invalid[1] <- "kiwi"
recoded <- recode(d$kind, apple = "A", Banana = "B")
recoded.factor <- recode(d$f, apple = "A", .default = "other")
constant <- d
constant$site <- factor("here")

# text
pasted <- paste(d$id, d$mass, d$flag, d$f, sep = "_")
collapsed <- paste0(d$id, collapse = "+")
replaced <- gsub("([aeiou])[[:alpha:]]", "<\\1>", d$note)
greedy <- gsub("a*", "-", d$kind)
fixed <- sub(".", "!", d$mass, fixed = TRUE)
found <- grepl("^B|y$", d$kind)
part <- toupper(substr(d$kind, 2, 3))

# vectors
z <- as.vector(scale(d$mass))
centred <- scale(d$mass, scale = FALSE)[, 1]
unknown <- mean(d$mass)
summaries <- c(mean(d$mass, na.rm = TRUE), sd(d$n, na.rm = TRUE), sum(d$flag, na.rm = TRUE), max(d$code), min(d$n))
quartiles <- quantile(d$mass, c(0.25, 0.9), na.rm = TRUE)
sequences <- c(seq(1, 2, by = 0.25), seq(0, 1, length.out = 3), 3:1, seq_len(2), rep(1:2, each = 2, times = 2), rep(5:6, 1:2))
sorted <- sort(d$kind, decreasing = TRUE)
ranked <- order(d$kind, d$mass, decreasing = TRUE)
sets <- c(setdiff(d$f, "apple"), intersect(d$code, 7:9), unique(d$kind.1))
lookup <- c(apple = 1, cherry = 3)
looked.up <- lookup[d$kind]
by.code <- c(10, 20, 30, 40)[d$f]
past.end <- d$id[c(0, 2, 9, NA)]
means <- ave(d$code, d$kind)
totals <- tapply(d$mass, d$f, sum, na.rm = TRUE)
row.totals <- rowSums(d[, c("mass", "n", "flag")], na.rm = TRUE)
gaps <- colSums(is.na(d))
standardise <- function(x, by = 2) {
  centre <- mean(x, na.rm = TRUE)
  return((x - centre) / (by * sd(x, na.rm = TRUE)))
}
standard <- standardise(d$mass) + standardise(by = 1, x = d$n)

# rows and columns
with.na <- d[d$mass > 1, c("id", "f", "flag")]
none <- d[-which(d$code > 100), c("id", "mass")]
twice <- d[c(2, 2, 5), -1]
twice.names <- rownames(twice)
kept.names <- rownames(subset(d, n > 1))
fresh.names <- rownames(filter(d, n > 1))
by.name <- factors[c("c", "zz", "a"), 2:4]
complete <- d[complete.cases(d[, c("mass", "n")]), ]
dropped <- d[, !(names(d) %in% c("note", "X"))]
unselected <- subset(d, flag, select = -c(note, kind))
mass <- 5
shadowed <- subset(d, mass > 1)
edited <- d
edited$mass[is.na(edited$mass)] <- 0
edited$new[edited$n == 2] <- "two"
edited[edited$id == "a", c("n", "code")] <- NA
edited[edited == ""] <- NA
edited[["third"]] <- edited[[3]] * 2
edited$n[c(2, 3)] <- c(20, 30)
converted <- d
converted[c("id", "kind")] <- lapply(converted[c("id", "kind")], factor)
converted[, c("mass", "n")] <- scale(converted[, c("mass", "n")])
stacked <- rbind(d[1:2, c("f", "mass")], data.frame(mass = 9, f = "kiwi"))
beside <- cbind(d[7:1, 2:3], z = d$mass, one = 1)
grid <- expand.grid(a = c("z", "b"), b = 1:3)
by.two <- aggregate(cbind(mass, code) ~ kind.1 + f, d, sum)
by.list <- aggregate(d$mass, by = list(d$kind, flag = d$flag), FUN = mean, na.rm = TRUE)

# joins
other <- data.frame(kind = c("cherry", "apple", NA, "apple", "fig"), mass = 1:5, f = c("cherry", "apple", "x", "y", "fig"))
inner <- merge(d, other, by = "kind")
outer <- merge(d, other, by = "kind", all = TRUE)
on.factor <- merge(d[c("o", "id")], data.frame(code = c(1, 10, 9), w = 1:3), by.x = "o", by.y = "code")
on.two <- merge(d, other[-2], all.x = TRUE)
on.two.inner <- merge(d[c("kind.1", "code", "id")], d[c("code", "kind.1", "n")])
unsorted <- merge(d, other, by = "kind", sort = FALSE, all.x = TRUE)
on.names <- merge(factors[2:3], column_to_rownames(data.frame(d[5:1, "id", drop = FALSE], n = 1:5) %>% as_tibble(), "id"), by = "row.names")
left <- left_join(d, other, by = "kind", relationship = "many-to-many")
full <- full_join(d[c("id", "f")], other, join_by(f == kind))
right <- right_join(d[c("id", "kind")], other, by = "kind", relationship = "many-to-many")
absent <- anti_join(d, other, by = "kind")

# dplyr
grouped <- d %>% group_by(kind) %>% summarise(mass = sum(mass, na.rm = TRUE), double = mass * 2, first = first(id), n = n())
by.factor <- d %>% group_by(o, flag) %>% summarise(top = max(mass)) %>% summarise(groups = n(), top = sum(top))
still <- d %>% group_by(kind.1)
within.groups <- still %>% mutate(share = code / sum(code), i = 1:n()) %>% filter(code == max(code)) %>% select(share, i)
firsts <- still %>% slice(1) %>% rename(key = kind.1) %>% tally()
arranged <- arrange(d, kind, desc(mass))
cases <- d %>% transmute(id, size = case_when(mass > 10 ~ "big", mass > 0 ~ "small", is.na(mass) ~ NA), safe = if_else(flag, n, 0, missing = -1))
filled <- d %>% mutate(mass = coalesce(mass, n), kind = na_if(kind, ""), n = replace_na(n, 0), note = NULL)
scoped <- d %>% mutate_if(is.character, as.factor) %>% mutate_at(vars(mass, n), ~ . * 2) %>% select(where(is.numeric), id)
wanted <- c("n", "id")
moved <- d %>% select(all_of(wanted), weight = mass, 1, contains("IND")) %>% drop_na(weight)
averages <- d %>% group_by(kind.1) %>% summarise(across(c(mass, n), \(x) mean(x, na.rm = TRUE)), .groups = "drop")
pulled <- d %>% filter(between(code, 7, 9), .data$n != 2) %>% pull(id)
bound <- bind_rows(d[1:2, c("id", "f")], other)
dotted <- d %>% .[.$code > 7, ] %>% nrow
compound <- d
compound %<>% filter(flag) %>% mutate(twice = 2 * mass, .by = kind)
one.column <- tidy[, "id"]

# trees
tree <- read.tree(text = "((a:1,(b:2,c:1):0.5):1,((d:1,e:3):2,f:1):0.25);")
pruned <- vcv(drop.tip(tree, c("a", "b", "c", "not there")))
numbered <- vcv(drop.tip(tree, 2:3), corr = TRUE)
reordered.matrix <- vcv(tree)[c("f", "a", "d"), c("f", "a", "d")]
grafen <- vcv(compute.brlen(tree, power = 0.5))
unit <- vcv(compute.brlen(tree, 1))
tree$tip.label[tree$tip.label == "e"] <- "E"
tree$edge.length <- tree$edge.length / max(node.depth.edgelength(tree))
rescaled <- cov2cor(vcv(tree)) * diag(vcv(tree))
tips <- keep.tip(tree, c("f", "E", "a"))$tip.label
level <- vcv(phytools::force.ultrametric(tree, method = "extend", message = FALSE))

# loops, conditions and functions
group.means <- with(d, sapply(split(code, kind.1), mean)[kind.1])
widths <- sapply(c("a", "bcd"), nchar)
inside <- within(d[c("id", "mass")], { half <- mass / 2; quarter <- half / 2; mass <- NULL })
as.matrix.frame <- as.data.frame(cbind(d$f, n = d$n, d$flag))
swapped <- replace(d$kind, d$kind == "apple", NA)
looped <- d
collected <- c()
by.column <- list()
for (name in c("mass", "n", "code")) {
  if (name == "n") next  # left as it is
  looped[[paste0("z.", name)]] <- looped[[name]] / max(looped[[name]], na.rm = TRUE)
  looped <- looped[nrow(looped):1, ]
  collected[name] <- mean(looped[[name]], na.rm = TRUE)
  by.column[[name]] <- looped[1:2, ]
}
from.list <- by.column$mass
previous <- d$code
shuffled <- d
for (i in 1:3) {
  shuffled$sum <- shuffled$code + previous
  previous <- shuffled$code
  shuffled <- shuffled[c(2:7, 1), ]
  if (i > 5) break else if (shuffled$id[1] == "c") shuffled$code[i] <- 0 else shuffled$n <- i
}
if (FALSE) d <- not.a.function(d)
limit <- 1
above <- function(data, code = 8) {
  if (nrow(data) == 0) return(NULL)
  filter(data, code > 7, mass > limit)
}
limit <- -5
heavy <- above(d)
label <- if (nrow(heavy) > 2) "many" else "few"
unchanged <- function(data) data
alias <- unchanged(looped)
looped$mass <- 1

# R's order of rows with the same key shows only in longer tables
sleep <- read.csv("sleepstudy.csv")
long.merge <- merge(sleep[order(sleep$Reaction), ], data.frame(Days = c(8:2, 4), w = 1:8), all.x = TRUE)

# a name in a verb is a column if there is one, even T or F
strict <- FALSE
flags <- data.frame(F = 1:4, x = c(1, NA, 3, 4)) %>% filter(F > 1, !(strict == TRUE)) %>%
  mutate(high = ifelse(x > mean(x, na.rm = T), T, NA), loose = !is.na(strict))
