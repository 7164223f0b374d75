"""One file for each utility: its public class, its NumPy reference and its kernel."""
