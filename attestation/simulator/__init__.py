"""A software stand-in for confidential hardware. It protects nothing from whoever runs it.

It plays the kernel, the GPU driver, the launcher and the vendors' services, in their real formats
and under public test roots. The collectors and verifiers that talk to it are the production ones.
"""
