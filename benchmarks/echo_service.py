"""The baseline of `serving_wire`: a BentoML endpoint that only echoes."""

import bentoml


@bentoml.service(logging={"access": {"enabled": False}})
class Echo:
    @bentoml.api
    async def relabel(self, scores: list[list[float]], features: list[list[float]]) -> dict:
        return {"scores": scores}
