"""A model behind a web endpoint. `app` is a WSGI application, so any such server can run it.

Run as a script, this serves it on a free local port for three requests of its own.
"""

import json
import warnings
from http.client import HTTPConnection
from threading import Thread
from wsgiref.simple_server import make_server

import bayesdsl

# A real service would call bayesdsl.load_model, once in each worker process.
model = bayesdsl.compile("specs/churn.yaml").fit("examples/customers.csv")
# A client cannot see a warning, such as that a number is far out of range. So refuse the request.
warnings.simplefilter("error", bayesdsl.BayesDSLWarning)


def app(request, start_response):
    """POST one JSON object, and get its prediction and probabilities."""
    try:
        record = json.loads(request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0)))
        answer = model.predict_record(record)
        status, body = "200 OK", {"prediction": answer.prediction, "probabilities": answer.probabilities}
    except (ValueError, RecursionError, bayesdsl.BayesDSLWarning) as error:
        # Both broken JSON and a bayesdsl.DataError are ValueErrors. JSON may also be nested too deeply.
        status, body = "400 Bad Request", {"error": str(error)}
    start_response(status, [("Content-Type", "application/json")])
    return [json.dumps(body).encode()]


if __name__ == "__main__":
    customer = {"plan": "basic", "autopay": False, "monthly_fee": None, "last_ticket": "not working again"}
    with make_server("127.0.0.1", 0, app) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        for sent in (customer, {"plan": "basic"}, customer | {"monthly_fee": "2024-03-01"}):
            connection = HTTPConnection(*server.server_address)
            connection.request("POST", "/", json.dumps(sent))
            with connection.getresponse() as response:
                print(response.status, response.read().decode())
        server.shutdown()
