# Writes brms_defaults.json: brms's default priors for the models below, on tests/conformance/d.csv.
# Run from the repository's root with: Rscript tests/priors/brms_defaults.R
suppressMessages(library(brms))
d <- read.csv("tests/conformance/d.csv")
calls <- c()
add <- function(formula, family) calls <<- c(calls, sprintf("brm(%s, data = d, family = %s)", formula, family))
real <- c("identity", "log", "inverse", "softplus", "logit")
linked <- list(
  list("I(ypos * 1234.5)", c("gaussian", "student", "skew_normal"), real),
  list("I(y * 987654)", c("gaussian", "exgaussian", "asym_laplace"), real[1:4]),
  list("I(ypos^9)", c("Gamma", "weibull", "exponential", "inverse.gaussian"), real[1:4]),
  list("I(ypos / 500)", "inverse.gaussian", "1/mu^2"),
  list("I(ypos0^9)", "hurdle_gamma", real[1:3]),
  list("I(ypos0^9)", "hurdle_lognormal", c("identity", "inverse")),
  list("I(cnt0 * 100)", c("poisson", "geometric", "zero_inflated_negbinomial", "hurdle_poisson"), c("log", "identity", "sqrt")),
  list("k | trials(n)", c("binomial", "zero_inflated_beta_binomial"), c("logit", "identity", "log")),
  list("yprop01", "zero_one_inflated_beta", c("cloglog", "identity", "log")),
  list("ybin", "bernoulli", c("cauchit", "identity", "log")),
  list("angle", "von_mises", c("tan_half", "identity"))
)
for (each in linked) for (family in each[[2]]) for (link in each[[3]]) {
  add(paste(each[[1]], "~ offset(w) + (1|g)"), sprintf('brmsfamily("%s", "%s")', family, link))
}
predicted <- list(
  student = c("I(y * 100)", "sigma", "nu"), skew_normal = c("y", "alpha"), exgaussian = c("y", "beta"),
  asym_laplace = c("y", "quantile"), weibull = c("ypos", "shape"), von_mises = c("angle", "kappa"),
  hurdle_negbinomial = c("cnt0", "shape", "hu"), zero_inflated_beta = c("yprop0", "phi", "zi"),
  zero_one_inflated_beta = c("yprop01", "zoi", "coi"), cumulative = c("yord", "disc")
)
for (family in names(predicted)) for (dpar in predicted[[family]][-1]) for (link in head(brms:::links_dpars(dpar), 3)) {
  formula <- sprintf("bf(%s ~ 1, %s ~ offset(w) + (1|g))", predicted[[family]][1], dpar)
  add(formula, sprintf('brmsfamily("%s", link_%s = "%s")', family, dpar, link))
}
for (family in c("Gamma", "Gamma()", '"Gamma"', "mixture(gaussian, exponential)", "mixture(lognormal, nmix = 3)")) {
  add("I(ypos * 100) ~ 1", family)
}
for (family in c('sratio(threshold = "equidistant")', 'cumulative(threshold = "sum_to_zero")')) {
  add("yord ~ x", family)
}
add("pmin(cnt0, 3) ~ x", "hurdle_cumulative")
add("bf(I(ypos^9) ~ 1, sigma ~ (1|g))", 'brmsfamily("gaussian", "log", link_sigma = "identity")')
add("ycat ~ x", "categorical(refcat = NA)")
add("bf(ycat ~ 1, mugranivore ~ z)", "categorical")
add("bf(cbind(p1, p2, p3) ~ 1, phi ~ z)", 'dirichlet(refcat = "p3")')
add("bf(yord ~ cs(f)) + bf(y ~ 1, family = mixture(gaussian, gaussian)) + set_rescor(FALSE)", "acat")
brm <- function(...) as.data.frame(suppressWarnings(suppressMessages(get_prior(...))))
columns <- c("prior", "class", "coef", "group", "resp", "dpar", "nlpar", "lb", "ub")
lines <- sapply(calls, function(call) {
  rows <- apply(eval(parse(text = call))[columns], 1, paste, collapse = ";")
  paste0(jsonlite::toJSON(call, auto_unbox = TRUE), ": ", jsonlite::toJSON(unname(rows)))
})
writeLines(c("{", paste(lines, collapse = ",\n"), "}"), "tests/priors/brms_defaults.json")
