"""CatLPN, from "On Why Form Shapes Reason": latent programs pushed to obey the laws of a category.

Read `networks` and `losses` beside the paper's Appendix A, `grids` beside Appendix B, and `scores` beside Appendix C.
`model` puts them together, and `fused` computes the same losses faster.

Grids are one-hot or soft, (symbols, cells, batch), and latents are (latents, batch). `layers` says why.
"""
