# Starting Python, and calling it.

session <- new.env()

bridge <- function() {
  if (is.null(session$bridge)) session$bridge <- start_python()
  session$bridge
}

start_python <- function() {
  source <- system.file("python", package = "phyloformula")
  is_own <- nzchar(source) && !nzchar(Sys.getenv("RETICULATE_PYTHON")) && !reticulate::py_available()
  if (is_own) {
    url <- paste0("file:///", utils::URLencode(sub("^/", "", normalizePath(source, "/"))))
    reticulate::py_require(paste("phyloformula @", url), python_version = ">=3.12")
    # Otherwise reticulate prefers a virtual environment that it happens to find.
    if (!nzchar(Sys.getenv("RETICULATE_USE_MANAGED_VENV"))) Sys.setenv(RETICULATE_USE_MANAGED_VENV = "yes")
  }
  # reticulate takes a requirement that is a path for a package that is missing.
  starting <- function() suppressWarnings(reticulate::import("phyloformula.r_bridge.preload"))$start()
  importing <- tryCatch(starting(), error = function(error) {
    stop(
      "The Python package phyloformula could not be loaded: ", conditionMessage(error), "\n",
      "Install it in the Python that RETICULATE_PYTHON names. Or install this package with `Rscript r/install.R`, ",
      "and start R without RETICULATE_PYTHON, so that it sets up a Python of its own.",
      call. = FALSE
    )
  })
  # Every brmsfit needs rstan's classes.
  loadNamespace("rstan")
  importing$result()
  reticulate::import("phyloformula.r_bridge.calls")
}

# Runs one of the TASKS in phyloformula/r_bridge/calls.py. Its errors and warnings become R's.
python <- function(task, ..., progress = FALSE) {
  outcome <- bridge()$run(task, list(...), if (progress) progress_bar())
  for (text in outcome[["warnings"]]) warning(in_r_words(text), call. = FALSE)
  if (!is.null(outcome[["error"]])) refuse(in_r_words(outcome[["error"]]))
  if (!is.null(outcome[["fault"]])) {
    lines <- strsplit(outcome[["fault"]], "\n")[[1]]
    cause <- grep("^[[:alnum:]_.]+(Error|Exception)", lines, value = TRUE)
    text <- paste0("phyloformula failed unexpectedly: ", substr(utils::tail(c(lines[1], cause), 1), 1, 500))
    stop(errorCondition(text, traceback = outcome[["fault"]], class = "phyloformula_fault"))
  }
  outcome[["value"]]
}

refuse <- function(...) stop(errorCondition(paste0(...), class = "phyloformula_error"))

# Messages offer cures in Python's words. These are the ones that R spells otherwise.
IN_R_WORDS <- c(
  "pf\\.Model\\(\\.\\.\\.\\)\\.priors" = "default_prior()",
  "pf\\.prior\\(" = "set_prior(",
  "\\bclass_=" = "class=",
  "=True\\b" = "=TRUE",
  "=False\\b" = "=FALSE",
  "re_formula=\"NA\"" = "re_formula=NA",
  "\\bfit\\.(\\w+)\\(\\)" = "\\1(fit)",
  "\\bfit\\.(\\w+)\\(" = "\\1(fit, ",
  "\\{\"(adapt_delta|max_treedepth)\": ([0-9.]+)\\}" = "list(\\1 = \\2)"
)

in_r_words <- function(text) {
  for (pattern in names(IN_R_WORDS)) text <- gsub(pattern, IN_R_WORDS[[pattern]], text, perl = TRUE)
  text
}

# Returns a function that draws the share done, and ends the line when the share is NULL.
progress_bar <- function(width = 30) {
  shown <- NULL
  function(description, share) {
    if (is.null(share) && is.null(shown)) return(NULL)
    percent <- if (is.null(share)) shown else floor(100 * share)
    if (!identical(percent, shown)) {
      done <- round(width * percent / 100)
      bar <- paste0(strrep("=", done), strrep(" ", width - done))
      cat(sprintf("\r%s [%s] %3d%%", description, bar, percent), file = stderr())
    }
    if (is.null(share)) cat("\n", file = stderr())
    shown <<- if (!is.null(share)) percent
    NULL
  }
}

shows_progress <- function(arguments = list()) {
  !isTRUE(arguments[["refresh"]] == 0) && !isTRUE(arguments[["silent"]] >= 2) && !isTRUE(getOption("knitr.in.progress"))
}

# The few steps that brms does not export, and that must be done exactly as it does them.
from_brms <- function(name) utils::getFromNamespace(name, "brms")

`%||%` <- function(value, otherwise) if (is.null(value)) otherwise else value
