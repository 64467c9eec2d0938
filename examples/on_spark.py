"""Train on a Spark DataFrame of triples.

spark-submit --master MASTER examples/on_spark.py FACTS.parquet RUN EPOCHS [PARTITIONS]
"""

import sys

from pyspark.sql import SparkSession

import subspan

facts, out, epochs, *more = sys.argv[1:]
partitions = int(more[0]) if more else None
spark = SparkSession.builder.getOrCreate()
print(subspan.kg.train(spark.read.parquet(facts), out, epochs=int(epochs), partitions=partitions, spark=spark))
