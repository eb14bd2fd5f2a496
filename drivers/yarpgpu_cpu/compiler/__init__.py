"""From PTX to a plan for vector code. `plan.Plan` lists the passes; `ir` describes what they work on."""
