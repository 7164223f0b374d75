"""One file for each utility: its public class and its kernel."""
