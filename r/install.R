# Installs the R package from this checkout: Rscript r/install.R
# The Python sources go inside it, so that it can set up its own Python when it is first used.

script <- sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE))
if (length(script) != 1) stop("Run this file with Rscript, as in: Rscript r/install.R")
checkout <- dirname(dirname(normalizePath(gsub("~+~", " ", script, fixed = TRUE))))

# As in an interactive session, use a personal library where the system's is read-only.
if (file.access(.libPaths()[1], 2) != 0) {
  personal <- strsplit(Sys.getenv("R_LIBS_USER"), .Platform$path.sep)[[1]][1]
  dir.create(personal, recursive = TRUE, showWarnings = FALSE)
  .libPaths(c(personal, .libPaths()))
}

needed <- c(brms = "2.23.0", reticulate = "1.41")
is_there <- function(name) nzchar(system.file(package = name)) && utils::packageVersion(name) >= needed[[name]]
absent <- Filter(Negate(is_there), names(needed))
if (length(absent)) {
  repositories <- getOption("repos")
  repositories[repositories == "@CRAN@"] <- "https://cloud.r-project.org"
  utils::install.packages(absent, repos = repositories)
}

package <- file.path(tempfile(), "phyloformula")
python <- file.path(package, "inst", "python")
dir.create(python, recursive = TRUE)
copied <- c(
  file.copy(file.path(checkout, "r", c("DESCRIPTION", "NAMESPACE", "R", "man")), package, recursive = TRUE),
  file.copy(file.path(checkout, c("phyloformula", "pyproject.toml", "README.md", "LICENSE")), python, recursive = TRUE)
)
stopifnot(all(copied))
unlink(grep("__pycache__$", list.dirs(python), value = TRUE), recursive = TRUE)

# install.packages() only warns when it fails.
options(warn = 2)
utils::install.packages(package, repos = NULL, type = "source")
