"""Sums the lengths of Collatz sequences with a Python UDF, in Spark's local mode."""

from pyspark.sql import SparkSession
from pyspark.sql import functions as sql


def collatz_length(number):
    length = 0
    while number > 1:
        number = number // 2 if number % 2 == 0 else 3 * number + 1
        length += 1
    return length


builder = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false")
for setting in ["spark.driver.host", "spark.driver.bindAddress"]:
    builder = builder.config(setting, "127.0.0.1")
spark = builder.getOrCreate()
lengths = spark.range(1, 400_000).select(sql.udf(collatz_length, "long")("id").alias("length"))
print(lengths.agg(sql.sum("length")).first()[0])
spark.stop()
