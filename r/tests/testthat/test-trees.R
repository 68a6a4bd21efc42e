model <- y ~ x + (1 | gr(phylo, cov = A))

# Returns the mean and variance of the effect of `new`, given the others' effects in each draw.
given_relatives <- function(fit, covariance, new) {
  old <- setdiff(rownames(covariance), new)
  weights <- solve(covariance[old, old], covariance[old, new])
  effects <- as.matrix(fit, variable = sprintf("r_phylo[%s,Intercept]", old))
  variance <- as.matrix(fit, variable = "sd_phylo__Intercept")^2 * drop(covariance[new, new] - covariance[new, old] %*% weights)
  list(mean = drop(effects %*% weights), sd = sqrt(drop(variance)))
}

test_that("a phylo, its matrix, a sparse matrix and cov_ranef give the same model", {
  draws <- function(...) as.matrix(quick(...), variable = "sd_phylo__Intercept")
  from_matrix <- draws(model, data2 = list(A = A))
  expect_equal(mean(draws(model, data2 = list(A = tree))), mean(from_matrix), tolerance = 0.1)
  expect_equal(draws(model, data2 = list(A = Matrix::Matrix(A, sparse = TRUE))), from_matrix)
  expect_warning(old <- draws(y ~ x + (1 | phylo), cov_ranef = list(phylo = A)), "deprecated")
  expect_equal(old, from_matrix)
  expect_match(capture_warnings(quick(y ~ x, cov_ranef = list(phylo = A))), "no group 'phylo'", all = FALSE)
  fit <- quick(model, data2 = list(A = tree))
  expect_equal(standata(fit)$Lcov_1, standata(phylo_fit)$Lcov_1, tolerance = 1e-6)
})

test_that("a new species is predicted from its relatives", {
  fit <- quietly(brm(model, d[d$phylo != "sp03", ], data2 = list(A = A), seed = 1, refresh = 0))
  new <- data.frame(x = 0, phylo = "sp03")
  set.seed(1)
  effect <- posterior_epred(through_rds(fit), new) - as.matrix(fit, variable = "b_Intercept")
  standardised <- with(given_relatives(fit, A, "sp03"), (effect - mean) / sd)
  expect_equal(c(mean(standardised), sd(standardised)), c(0, 1), tolerance = 0.08)
  expect_equal(dim(predict(fit, new, ndraws = 20)), c(1, 4))
  expect_equal(dim(log_lik(fit, transform(new, y = 1), draw_ids = 1:3)), c(3, 1))
  expect_error(fitted(fit, transform(new, phylo = "stranger")), "stranger", class = "phyloformula_error")
  expect_equal(nrow(conditional_effects(fit, re_formula = NULL, resolution = 3)$x), 3)
})

test_that("loo() and kfold() integrate the species out, and compare as brms's do", {
  fit <- quietly(brm(model, species, data2 = list(A = A), seed = 1, refresh = 0))
  draws <- as.matrix(fit)
  log_lik <- t(apply(draws, 1, function(draw) {
    precision <- solve(draw["sd_phylo__Intercept"]^2 * A[species$phylo, species$phylo] + diag(draw["sigma"]^2, 40))
    residual <- species$y - draw["b_Intercept"] - draw["b_x"] * species$x
    dnorm(drop(precision %*% residual) / diag(precision), sd = diag(precision)^-0.5, log = TRUE)
  }))
  expect_equal(loo(fit)$pointwise[, "elpd_loo"], loo::loo(log_lik)$pointwise[, "elpd_loo"], tolerance = 0.005, ignore_attr = TRUE)
  expect_equal(suppressWarnings(waic(fit)$estimates), suppressWarnings(loo::waic(log_lik)$estimates), tolerance = 0.005)

  set.seed(2)
  folds <- loo::kfold_split_random(4, 40)
  set.seed(2)
  folded <- quietly(kfold(fit, K = 4, chains = 1, refresh = 0))
  expect_equal(attr(folded, "folds"), folds)
  expect_equal(folded$estimates[1, 1], loo(fit)$estimates[1, 1], tolerance = 0.1)

  without <- add_criterion(quietly(update(fit, . ~ x, refresh = 0)), c("loo", "bayes_R2"))
  fit <- add_criterion(fit, "loo")
  expect_setequal(rownames(loo_compare(fit, without)), c("fit", "without"))
  expect_equal(loo(fit, without)$diffs, loo_compare(fit, without))
  expect_equal(sum(model_weights(fit, without)), 1)
  expect_equal(loo(fit, moment_match = TRUE, reloo = TRUE)$estimates, loo(fit)$estimates)
  expect_error(kfold(fit, joint = "fold"), "has no `joint`")
})

test_that("a multiPhylo pools a fit for each tree, as combine_models() does", {
  trees <- ape::.compressTipLabel(c(tree, ape::compute.brlen(tree)))
  fit <- quick(model, data2 = list(A = trees))
  expect_s3_class(fit, "brmsfit_multiple")
  expect_equal(c(nchains(fit), ndraws(fit)), c(2, 400))
  expect_no_warning(fitted(fit))
  expect_equal(nchains(quietly(update(fit, refresh = 0))), 2)

  each <- lapply(1:2, function(i) quick(model, data2 = list(A = trees[[i]])))
  combined <- combine_models(mlist = each)
  expect_equal(fixef(combined)[, 1], (fixef(each[[1]])[, 1] + fixef(each[[2]])[, 1]) / 2)
  expect_equal(signal(combined)$Estimate, (signal(each[[1]])$Estimate + signal(each[[2]])$Estimate) / 2)
  expect_equal(nchains(quietly(update(combined, refresh = 0))), 2)
  expect_error(signal(brms::combine_models(mlist = each)), "phyloformula::combine_models")
})

test_that("brm_multiple() pools data sets, with one basis for their smooths", {
  sets <- list(d, transform(d, x = x + z / 5))
  fit <- quietly(brm_multiple(
    ywave ~ s(x, k = 5) + (1 | gr(phylo, cov = A)), sets,
    data2 = list(list(A = A), list(A = A)), chains = 1, iter = 400, refresh = 0
  ))
  expect_output(print(fit), "Data: sets.*2 chains")
  expect_equal(posterior_epred(fit)[201:400, ], posterior_epred(fit, sets[[2]])[201:400, ])
  expect_error(update(fit), "'newdata' is required")
  expect_equal(nchains(quietly(update(fit, . ~ . - s(x, k = 5), newdata = sets, refresh = 0))), 2)
  expect_length(quietly(brm_multiple(y ~ x, sets, combine = FALSE, chains = 1, refresh = 0)), 2)
})
