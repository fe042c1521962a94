"""CatLPN, from "On Why Form Shapes Reason": latent programs pushed to obey the laws of a category."""
