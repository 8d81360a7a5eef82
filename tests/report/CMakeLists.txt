numagrad_test(report SOURCES console_test.cc metrics_test.cc summary_test.cc LINK numagrad_report)
