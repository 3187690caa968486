"""Mail, Slack and notices: who is told, in what words, and how it is delivered."""
