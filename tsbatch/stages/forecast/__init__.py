"""What a whole run will cost, from its pilot. docs/cost.md explains the method to users."""

from tsbatch.stages.forecast.estimate import Estimate
from tsbatch.stages.forecast.run import Cost, Forecast, ModelForecast, forecast

__all__ = ["Cost", "Estimate", "Forecast", "ModelForecast", "forecast"]
