"""The order of the API reference: each package's names by task, the main function first."""

PACKAGES = {
    "index": "Models, results and reports",
    "attribution": "Feature attributions",
    "eraser": "ERASER",
    "roar": "ROAR",
    "tda": "Training-data attribution",
    "counterfactual": "Counterfactuals",
    "feat": "Fairness",
    "retrain": "Retraining",
    "data": "Data",
}
TASKS = {
    "index": {
        "Say what a model returns": "Model",
        "Compare methods and groups": "compare by_group",
        "Sign off": "require report",
        "Read a result": "Score Scores Comparison ByGroup Requirement Result",
        "Collect and reload results": "load Collection Table",
    },
    "attribution": {
        "Compare explanations": "evaluate plan reliability Reliability",
        "Is it faithful to the model?": """comprehensiveness sufficiency deletion_area
            insertion_area top_k_drop flip_rate faithfulness_correlation faithfulness_estimate
            monotonicity_correlation sensitivity_n datamodeling_score infidelity completeness""",
        "Is it stable?": """max_sensitivity average_sensitivity local_lipschitz
            relative_input_stability relative_output_stability""",
        "Does it depend on the model and the class?": """parameter_randomization
            efficient_randomization random_logit""",
        "Does it point at the right place?": """pointing_game top_k_intersection rank_accuracy
            mass_accuracy localization_auc focus""",
        "Is it concise, and do methods agree?": "sparseness complexity agreement",
        "Explain a language model's answer": "Prompts explain_sources plot_sources pool_tokens",
        "Make explanations": "explain Estimator paper_explainers sobel",
        "Group features": "patch_groups window_groups",
        "Write a metric": "metric Case",
    },
    "eraser": {
        "Score one explanation": "faithfulness patch_groups",
        "Compare with people's rationales": "rationale_agreement score_files",
        "Explain and draw": "explain_words plot_words plot_heatmaps",
        "Replace PyHealth's metrics": """evaluate_attribution Evaluator ComprehensivenessMetric
            SufficiencyMetric RemovalBasedMetric get_model_predictions threshold_sample_filter
            default_sample_filter SampleClass SampleFilterFn""",
    },
    "roar": {
        "Remove and retrain": "roar plan explained_model",
        "Remove without retraining": "road impute_linear",
        "Read the result": "Curves LeakWarning",
        "Repeat the paper": """cnn_recipe resnet50_recipe sixteen_features published
            beside_published""",
    },
    "tda": {
        "Compare methods on your model": "benchmark plan_benchmark reference_recipe",
        "Choose the tasks": """Datamodeling FlippedLabels Shortcut ForeignRows SameClass
            MergedClasses RandomWeights""",
        "Choose the methods": """Influence TRAK TracIn GradientDot GradientCosine LinearInfluence
            KNNShapley TrainingLoss Similarity RandomScores Dattri Kronfluence""",
        "Score attributions against retraining": """lds train_subsets SubsetOutputs margin
            loo_correlation leave_one_out brittleness removal_curves tail_patch""",
        "Score attributions against planted rows": """mislabeling_detection shortcut_detection
            mixed_datasets class_detection subclass_detection mrr recall hit_rate""",
        "Check that they depend on the model and the row": "model_randomization top_k_cardinality",
        "Select rows": "filter_rows to_mask",
    },
    "counterfactual": {
        "Score counterfactuals": "evaluate robustness mean_ranks",
        "Make and draw them": "generate Counterfactuals plot_changes",
    },
    "feat": {
        "Test decisions, without a model": "disparity Disparity",
        "Test a model": "audit Audit",
        "Replace VerifyML's test": "Perturbation",
    },
    "retrain": {
        "Say how to train a network": "Recipe StepSchedule",
        "Keep trainings, and share them out": "RunStore connect versioned Versioned",
        "Run trainings of your own": "run Job Outcome plan Plan fit seeds job_key RetrainError",
    },
    "data": {
        "Read your own": "read_table load_model",
        "Load a benchmark": "load_table LabelledTable load_images Images load_rationales",
    },
}
ROUTES = [
    ("SHAP values, LIME weights or heat maps to compare", "attribution", "evaluate"),
    ("one explanation, for comprehensiveness and sufficiency", "eraser", "faithfulness"),
    ("a language model's answer and its sources", "attribution", "Prompts"),
    ("a ranking of features to test by retraining", "roar", "roar"),
    ("influence scores, or suspect labels", "tda", "benchmark"),
    ("counterfactuals", "counterfactual", "evaluate"),
    ("decisions and groups", "feat", "disparity"),
    ("a model that may use a protected attribute", "feat", "audit"),
]
