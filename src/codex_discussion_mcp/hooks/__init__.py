"""The hooks that review a plan, or the agent's work when it stops. Light to import."""
