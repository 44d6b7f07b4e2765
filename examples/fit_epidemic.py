"""Fits the rates of an epidemic model to noisy counts, with gradients of the simulation as it is.

The simulation is ordinary NumPy: it updates its state in place, branches, and fills an array.
"""

import numpy as np
from scipy.optimize import minimize

import pijit

DAYS, STEPS_A_DAY = 120, 20
LOCKDOWN_DAY = 35
TRUE_RATES = np.array([0.45, 0.12, 0.4])  # infection, recovery, and what a lockdown leaves


def simulate(rates):
    infection, recovery, lockdown = rates
    state = np.array([1 - 1e-4, 1e-4, 0.0])  # susceptible, infected, recovered
    infected = np.empty(DAYS)
    for day in range(DAYS):
        contact = infection * lockdown if day >= LOCKDOWN_DAY else infection
        for _ in range(STEPS_A_DAY):
            flows = np.array([contact * state[0], recovery]) * state[1] / STEPS_A_DAY
            state[:2] -= flows
            state[1:] += flows
        infected[day] = state[1]
    return infected


def misfit(log_rates, observed):
    return np.mean(np.log(simulate(np.exp(log_rates)) / observed) ** 2)


def main():
    observed = simulate(TRUE_RATES) * np.random.default_rng(0).lognormal(0, 0.05, DAYS)
    start = np.log([0.3, 0.1, 0.8])
    bounds = [np.log([0.01, 1.0])] * 3
    fit = minimize(pijit.value_and_grad(misfit), start, (observed,), jac=True, bounds=bounds)
    # The curvature of the misfit gives the standard errors, as for any least-squares fit.
    covariance = 2 * fit.fun / DAYS * np.linalg.inv(pijit.hessian(misfit)(fit.x, observed))
    rates = np.exp(fit.x)
    errors = rates * np.sqrt(np.diag(covariance))
    print(f"{fit.nfev} evaluations")
    names = "infection", "recovery", "lockdown"
    for name, rate, error, truth in zip(names, rates, errors, TRUE_RATES, strict=True):
        print(f"{name:10} {rate:.4f} ± {error:.4f}   (true {truth})")
    return rates


if __name__ == "__main__":
    main()
