"""Variational Bayesian matrix factorisation of explicit ratings. Only `training` and `svrg` import JAX.

r̂_ui = μ + b_u + b_i + z_u · v_i        v_i = Wᵀ q_i + δ_i
"""
