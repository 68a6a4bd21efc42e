# Every conformance model, which takes several minutes. brm() itself compares each log-likelihood with brms's.
# PHYLOFORMULA_LONG is 1 for all models, or a pattern such as m11.
skip_if_not(nzchar(Sys.getenv("PHYLOFORMULA_LONG")), "a long check; set PHYLOFORMULA_LONG=1")

cases <- jsonlite::fromJSON(conformance("models.json"))
chosen <- grep(sub("^1$", "", Sys.getenv("PHYLOFORMULA_LONG")), cases$id)

prior_rows <- function(table) {
  table$class <- sub("^Lrescor$", "rescor", sub("^L$", "cor", table$class))
  table$prior <- gsub(" ", "", sub("lkj_corr_cholesky", "lkj", table$prior))
  # The prior of a length scale is found numerically, so its last digits differ.
  table <- table[nzchar(table$prior) & table$class != "lscale", ]
  sort(with(table, paste(class, coef, group, resp, dpar, nlpar, prior)))
}

for (i in chosen) {
  test_that(paste(cases$id[i], "comes back as the brmsfit that brms gives"), {
    call <- str2lang(cases$call[i])
    call[c("seed", "refresh", "chains")] <- list(1, 0, 2)
    # The reference has brms's default prior, which under mi() ignores where the observed values lie.
    if (cases$id[i] == "m108") call$prior <- quote(prior(student_t(3, 0, 2.5), class = Intercept))
    fit <- suppressWarnings(quietly(eval(call)))
    expect_s3_class(fit, "phyloformula_fit")
    expect_equal(nobs(fit), cases$nobs[i])
    expect_output(suppressWarnings(print(fit)), "Draws were sampled")
    expect_equal(nrow(suppressWarnings(posterior_predict(fit, ndraws = 2, resp = fit$formula$responses[1]))), 2)

    # The default priors of these models depart from brms's on purpose.
    if (!grepl("mixture|mi\\(", cases$call[i])) {
      expect_equal(prior_rows(as.data.frame(prior_summary(fit))), prior_rows(cases$effective_prior[[i]]))
    }
    reference <- cases$posterior[[i]]
    reference <- reference[reference$sd > 0 & !grepl("^(par|Cor)_", reference$variable), ]
    expect_equal(setdiff(reference$variable, variables(fit)), character())
    if (cases$trusted[i]) {
      draws <- as_draws_array(fit, variable = reference$variable)
      below <- colMeans(sweep(posterior::as_draws_matrix(draws), 2, reference$median, "<"))
      ess <- pmin(suppressWarnings(apply(draws, 3, posterior::ess_median)), ndraws(fit))
      errors <- abs(below - 0.5) / (0.5 * sqrt(1 / ess + 1 / reference$ess_bulk))
      expect_lt(max(errors), 4.5, label = paste("the error in the median of", names(which.max(errors))))
    }
  })
}
