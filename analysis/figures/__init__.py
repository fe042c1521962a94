"""The report's figures. Each module gives `Chart`s, which are drawn only when they are saved."""
