"""Train on a Spark DataFrame of triples: spark-submit --master MASTER examples/on_spark.py FACTS.parquet RUN EPOCHS"""

import sys

from pyspark.sql import SparkSession

import subspan

facts, out, epochs = sys.argv[1:]
spark = SparkSession.builder.getOrCreate()
print(subspan.kg.train(spark.read.parquet(facts), out, epochs=int(epochs), spark=spark))
