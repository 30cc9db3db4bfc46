from s2sgrad import pipeline
from s2sgrad.ir.verify import verify

pipeline.after_each_pass = lambda function, taped: verify(function, taped=taped)
