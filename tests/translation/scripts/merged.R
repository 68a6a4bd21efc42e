library(brms)
birds = read.csv("shorebird.csv")
names(birds)[1] = "species"
systems = data.frame(Mat.syst = c("PA", "MO", "XX"), pairs = c(FALSE, TRUE, NA), Cl.size = 1:3)
inner = merge(birds, systems, by = "Mat.syst")
means = aggregate(Egg.Mass ~ Mat.syst, data = birds, FUN = mean)
colnames(means) = c("Mat.syst", "typical")
all.rows = merge(birds[-(1:5), ], means[-2, ], all.x = TRUE)
all.rows$relative = with(all.rows, Egg.Mass / typical)
all.rows$pairs = systems$pairs[match(all.rows$Mat.syst, systems$Mat.syst)]
all.rows$alternate = c(0, 1)
inner$obs = 1:nrow(inner)

lambda = 2
p = c(set_prior(paste0("normal(0, ", lambda, ")")), prior_string("normal(0, 5)", class = "Intercept"),
      prior_(~exponential(1), class = ~sigma))
form = log(Egg.Mass) ~ pairs + Cl.size.x
fit = brm(form, inner, gaussian, p, chains = 2, seed = 6)
